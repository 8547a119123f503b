cmake_minimum_required(VERSION 3.19)
project(uses_ringfold C CXX)

find_package(ringfold ${WANTED} REQUIRED)
# As a subproject would.
find_package(ringfold REQUIRED)
find_package(Threads REQUIRED)

set(examples ${CMAKE_CURRENT_SOURCE_DIR}/../../../api/examples)

add_executable(shared ${examples}/average.c)
target_link_libraries(shared PRIVATE ringfold::ringfold)

add_executable(static ${examples}/average.c)
target_link_libraries(static PRIVATE ringfold::static)

add_executable(threads ${examples}/threads.cpp)
target_link_libraries(threads PRIVATE ringfold::ringfold Threads::Threads)
