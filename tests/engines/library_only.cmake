# llama-cpp-python insists on llama.cpp's `common` library, which takes minutes and is never loaded.
set(LLAMA_BUILD_COMMON OFF)
