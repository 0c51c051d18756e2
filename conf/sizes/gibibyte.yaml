# 1 GiB, for memory_copy
shapes: [1073741824]
