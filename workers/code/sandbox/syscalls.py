"""The system calls that a confined process may make, as a seccomp filter. All others fail."""

import errno
import fcntl
import mmap
import os
import resource
import socket
import tempfile
import termios
from typing import Any, Literal

Privilege = Literal["python", "binary", "compiler"]

_ALWAYS = """
    read readv pread64 write writev pwrite64 lseek close close_range dup dup2 dup3 pipe pipe2 fsync fdatasync
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64 getcwd chdir
    fchdir mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 ftruncate umask
    brk munmap mremap mprotect madvise futex set_robust_list set_tid_address rseq arch_prctl membarrier
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigtimedwait sigaltstack restart_syscall
    alarm setitimer getitimer pause nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time
    times wait4 poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2
    recvfrom recvmsg sendto getsockname getsockopt shutdown
    getpid getppid gettid getuid geteuid getgid getegid getrlimit getrusage getrandom uname sysinfo getcpu
    sched_yield sched_getaffinity exit exit_group
"""
_BESIDES: dict[Privilege, str] = {
    "python": "",
    "binary": "execveat",
    "compiler": "execve vfork waitid mmap fchmod",
}
_CLONE_THREAD, _CLONE_NAMESPACES, _PR_SET_SECCOMP = 0x10000, 0x7E020000, 22
# Not CPU time: its hard limit sends SIGKILL, which passes for the machine's doing.
_RLIMITS = ["STACK", "AS", "DATA", "FSIZE", "NOFILE", "CORE"]
# Not F_SETOWN, which aims signals at other processes, nor locks.
_FCNTLS = fcntl.F_DUPFD, fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL, 1030  # F_DUPFD_CLOEXEC
_IOCTLS = (
    termios.TCGETS,
    termios.TIOCGWINSZ,
    termios.FIONREAD,
    termios.FIONBIO,
    termios.FIOCLEX,
    termios.FIONCLEX,
)


def seccomp_filters(privilege: Privilege) -> tuple[bytes, bytes]:
    """The fork server's, and one with which each child gives up forking. A short one loads far faster."""
    import pyseccomp as seccomp  # it needs libseccomp, which `isolation: none` does not

    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))

    def allow(name: str, *conditions: tuple[int, ...]) -> None:
        """A condition is an argument's place and its value, or its place, a mask and the value."""
        tests = [
            seccomp.Arg(at, seccomp.MASKED_EQ if len(rest) > 1 else seccomp.EQ, *rest)
            for at, *rest in conditions
        ]
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:
            rules.add_rule(seccomp.ALLOW, name, *tests)

    for name in (_ALWAYS + _BESIDES[privilege]).split():
        allow(name)
    for name, flags in ("open", 1), ("openat", 2):
        # Before Linux 6.2, Landlock lets a file that is not opened for writing be truncated.
        allow(name, (flags, os.O_TRUNC, 0))
        allow(name, (flags, os.O_ACCMODE, os.O_WRONLY))
        allow(name, (flags, os.O_ACCMODE, os.O_RDWR))
    for command in _FCNTLS:
        allow("fcntl", (1, command))
    for command in _IOCTLS:
        allow("ioctl", (1, command))
    allow("prlimit64", (0, 0), (2, 0))
    for kind in _RLIMITS:
        allow("prlimit64", (0, 0), (1, getattr(resource, f"RLIMIT_{kind}")))
    allow("prctl", (0, _PR_SET_SECCOMP))
    allow("clone", (0, _CLONE_NAMESPACES, 0))
    allow("socketpair", (0, socket.AF_UNIX), (1, 0xF, socket.SOCK_STREAM))  # for asyncio; it reaches nothing
    if privilege == "compiler":
        allow("prlimit64", (0, 0), (1, resource.RLIMIT_CPU))
    else:
        # Shared pages can be kept without counting as the process's memory.
        allow("mmap", (3, mmap.MAP_SHARED, 0))
        allow("mmap", (2, mmap.PROT_READ), (3, mmap.MAP_ANONYMOUS, 0))
    # Its flags cannot be filtered. On this error, libc falls back to clone.
    rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
    only_threads = seccomp.SyscallFilter(seccomp.ALLOW)
    only_threads.add_rule(
        seccomp.ERRNO(errno.EPERM), "clone", seccomp.Arg(0, seccomp.MASKED_EQ, _CLONE_THREAD, 0)
    )
    return _exported(rules), b"" if privilege == "compiler" else _exported(only_threads)


def _exported(rules: Any) -> bytes:
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
