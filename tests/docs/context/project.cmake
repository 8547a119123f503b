# Configured against an installed library. The install tier builds and runs such a project.
cmake_minimum_required(VERSION 3.19)
project(trainer C)
add_executable(trainer ${EXAMPLES}/average.c)
# sample docs/install.md: find_package(
