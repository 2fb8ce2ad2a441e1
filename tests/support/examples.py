"""Builds the base image of the examples, with no registry."""

import importlib.util
import shutil
from pathlib import Path


def build_base_image(project, python_image, sdks):
    """Build the stand-in image with pip, which sees the SDKs as installed and needs no index.

    The image has only their metadata. Copying their code would be slow, so the test mounts it.
    """
    context = project.dir / "base"
    shutil.copytree(Path(importlib.util.find_spec("pip").origin).parent, context / "sdks/pip")
    for folder in sdks.glob("*.dist-info"):
        project.write(f"base/sdks/{folder.name}/METADATA", (folder / "METADATA").read_bytes())
    dockerfile = f"""
        FROM {python_image}
        # No cached step is shared with another test, whose cleanup could delete it.
        LABEL test={project.name}
        COPY sdks /sdks
        ENV PYTHONPATH=/sdks PIP_NO_INDEX=1 PIP_BREAK_SYSTEM_PACKAGES=1
    """
    project.write("base/Dockerfile", dockerfile)
    tag = f"{project.name}-base"
    project.spawn("docker", "build", "--quiet", "--tag", tag, context).wait().expect(0)
    shutil.rmtree(context)
    return tag
