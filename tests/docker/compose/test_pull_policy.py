"""Tests the periodic values of `pull_policy`, such as `every_2w`."""

import pytest

from support.images import Registry


@pytest.mark.parametrize(("policy", "pulls"), [("every_2w", False), ("every_0s", True)])
def test_an_image_is_pulled_again_only_after_its_period(project, python_image, policy, pulls):
    with Registry() as registry:
        image = f"{registry.address}/{project.name}"
        project.engine.images.get(python_image).tag(image)
        project.compose(job=project.service(["true"], image=image, pull_policy=policy, job=True))

        # The registry lacks the image, so a pull fails the deploy.
        project.deploy(code=int(pulls))

    assert bool(registry.requests) is pulls
