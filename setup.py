"""Builds lit_bert._C through CMake and ninja. Everything else is in pyproject.toml."""

import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        target = Path(self.get_ext_fullpath(ext.name)).resolve()
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": target.parent,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        # --fresh: a cache from an earlier isolated build points at tools that no longer exist.
        configure = ["cmake", "--fresh", "-G", "Ninja", "-S", ".", "-B", self.build_temp]
        subprocess.run([*configure, *(f"-D{key}={to}" for key, to in options.items())], check=True)
        subprocess.run(["cmake", "--build", self.build_temp], check=True)


setup(ext_modules=[Extension("lit_bert._C", sources=[])], cmdclass={"build_ext": CMakeBuild})
