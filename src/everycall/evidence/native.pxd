cdef extern from "Python.h":
    ctypedef struct PyMemberDef:
        Py_ssize_t offset
    ctypedef struct PyMemberDescrObject:
        PyMemberDef *d_member

cdef extern from *:
    """
    #ifdef __linux__
    #include <linux/capability.h>
    #include <sys/fsuid.h>
    #include <sys/prctl.h>
    #include <sys/syscall.h>
    #include <unistd.h>

    static long thread_file_user(void) { return (unsigned) setfsuid(-1); }

    static void set_thread_file_user(long user, long group) {
        int dumpable = prctl(PR_GET_DUMPABLE);  /* The kernel switches the whole process's core dumps off. */
        setfsgid(group);
        setfsuid(user);
        if (dumpable == 1 && geteuid() == 0) prctl(PR_SET_DUMPABLE, 1);
    }

    static void regain_file_access(void) {
        struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
        struct __user_cap_data_struct sets[2];
        if (syscall(SYS_capget, &header, sets) == 0) {
            sets[0].effective |= sets[0].permitted & 1 << CAP_DAC_OVERRIDE;
            syscall(SYS_capset, &header, sets);
        }
    }
    #else
    #define thread_file_user() 0
    #define set_thread_file_user(user, group)
    #define regain_file_access()
    #endif
    """
    long c_thread_file_user "thread_file_user"()
    void c_set_thread_file_user "set_thread_file_user"(long user, long group)
    void c_regain_file_access "regain_file_access"()
