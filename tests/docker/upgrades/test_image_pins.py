"""The `readyup-pinned` tags that earlier releases gave to images."""

import hashlib


def test_the_variable_has_the_unused_pins_of_its_project_removed(project):
    def pin(project_name):
        tag = f"{hashlib.sha256(project_name.encode()).hexdigest()[:12]}.{project.name}"
        project.engine.api.tag(image, "readyup-pinned", tag)
        return f"readyup-pinned:{tag}"

    def pins():
        return {own, foreign} & {*project.engine.images.get(image).tags}

    image = project.image()
    own, foreign = pin(project.name), pin("another")
    project.compose(api=project.shell("exec sleep 3600"))
    # The containerd store's pins were made, and are removed, without the variable.
    is_containerd = "containerd" in str(project.engine.info()["DriverStatus"])

    project.down()
    assert pins() == ({foreign} if is_containerd else {own, foreign})

    project.down(env={"READYUP_PIN_IMAGES": "1"})
    assert pins() == {foreign}
