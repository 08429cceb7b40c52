# The parts of the C library for reading folders that Cython does not declare.

cdef extern from "<dirent.h>" nogil:
    ctypedef struct DIR
    cdef struct dirent:
        unsigned char d_type
        char d_name[256]
    enum: DT_DIR, DT_REG
    DIR *opendir(const char *path)
    dirent *readdir(DIR *folder)
    int closedir(DIR *folder)

cdef extern from "<fnmatch.h>" nogil:
    int fnmatch(const char *pattern, const char *name, int flags)

cdef extern from "<sys/stat.h>" nogil:
    """
    #ifdef __APPLE__
    #define st_ctim st_ctimespec
    #endif
    #define STATUS_CHANGED_NS(status) ((status)->st_ctim.tv_sec * 1000000000LL + (status)->st_ctim.tv_nsec)
    """
    long long STATUS_CHANGED_NS(...)
