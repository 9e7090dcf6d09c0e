"""The stubs for Linux on AArch64: each instruction's bytes, and then its source for the GNU assembler."""

BELL = """
e903002a     mov w9, w0
881580d2     mov x8, 172  // getpid
010000d4     svc 0
aa070058     ldr x10, pid
50080058     ldr x16, elsewhere
1f000aeb     cmp x0, x10
01020054     b.ne 3f
60070058     ldr x0, counts
0a08098b     add x10, x0, x9, lsl 2
4b7d5f88  1: ldxr w11, [x10]
6b050011     add w11, w11, 1
4bfd0c88     stlxr w12, w11, [x10]
acffff35     cbnz w12, 1b
0b7c5f88  2: ldxr w11, [x0]
6b050011     add w11, w11, 1
0bfc0c88     stlxr w12, w11, [x0]
acffff35     cbnz w12, 2b
210080d2     mov x1, 1  // FUTEX_WAKE
e27b40b2     mov x2, 0x7fffffff
480c80d2     mov x8, 98  // futex
010000d4     svc 0
f0050058     ldr x16, handler
e003092a  3: mov w0, w9
00021fd6     br x16
"""

GUARD = """
e903002a     mov w9, w0
e8070058     ldr x8, number
00080058     ldr x0, first
21080058     ldr x1, second
42080058     ldr x2, third
010000d4     svc 0
4a080058     ldr x10, expected
1f000aeb     cmp x0, x10
e003092a     mov w0, w9
61000054     b.ne 1f
10080058     ldr x16, handler
00021fd6     br x16
81080010  1: adr x1, zeros  // SIG_DFL, with no flags
020080d2     mov x2, 0
030180d2     mov x3, 8
c81080d2     mov x8, 134  // rt_sigaction
010000d4     svc 0
a0070058     ldr x0, argument
50070058     ldr x16, ending
00021fd6     br x16
"""

DEPUTY = """
e90300aa     mov x9, x0
2c110091     add x12, x9, 4
8a0140b9  1: ldr w10, [x12]  // answered
2bfddf88     ldar w11, [x9]  // asked
5f010b6b     cmp w10, w11
21020054     b.ne 2f
e0030caa     mov x0, x12
210080d2     mov x1, 1  // FUTEX_WAKE
220080d2     mov x2, 1
480c80d2     mov x8, 98  // futex
010000d4     svc 0
e00309aa     mov x0, x9
210180d2     mov x1, 9  // FUTEX_WAIT_BITSET
e2030a2a     mov w2, w10
23210091     add x3, x9, 8  // deadline
05008012     mov w5, -1
010000d4     svc 0
1fb801b1     cmn x0, 110  // ETIMEDOUT
01feff54     b.ne 1b
000080d2     mov x0, 0
a80b80d2     mov x8, 93  // exit
010000d4     svc 0
4b1d4092  2: and x11, x10, 255
2b190b8b     add x11, x9, x11, lsl 6
688141a9     ldp x8, x0, [x11, 24]  // calls[answered % 256]
618942a9     ldp x1, x2, [x11, 40]
639143a9     ldp x3, x4, [x11, 56]
010000d4     svc 0
600d00f9     str x0, [x11, 24]
4a050011     add w10, w10, 1
8afd9f88     stlr w10, [x12]
e3ffff17     b 1b
"""

CALLS = {
    "close": 57,
    "close_range": 436,
    "exit": 93,
    "fcntl": 25,
    "fstat": 80,
    "futex": 98,
    "getdents64": 61,
    "openat": 56,
    "prctl": 167,
    "pread64": 67,
    "ptrace": 117,
    "read": 63,
    "readlinkat": 78,
    "socket": 198,
    "timer_create": 107,
    "timer_delete": 111,
    "timer_settime": 110,
    "unshare": 97,
    "waitid": 95,
    "write": 64,
}
