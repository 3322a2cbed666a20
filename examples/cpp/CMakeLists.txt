# On Debian: apt-get install cmake g++ libstb-dev nlohmann-json3-dev
#
#   cmake -S examples/cpp -B build -DTOPI_EXT_INCLUDE_DIR="$(topi-ext include-dir)"
#   cmake --build build
#   build/classify resnet18.tvm photo.jpg
cmake_minimum_required(VERSION 3.18)
project(classify LANGUAGES CXX)

find_path(TOPI_EXT_INCLUDE_DIR topi_ext.h REQUIRED DOC "What `topi-ext include-dir` prints")
find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)

add_executable(classify classify.cpp preprocessing.cpp)
target_compile_features(classify PRIVATE cxx_std_17)
target_include_directories(classify PRIVATE "${TOPI_EXT_INCLUDE_DIR}")
target_include_directories(classify SYSTEM PRIVATE "${STB_INCLUDE_DIR}")
target_link_libraries(classify PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
