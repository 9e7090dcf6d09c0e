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
220540b9  1: ldr w2, [x9, 4]  // answered
2afddf88     ldar w10, [x9]  // asked
5f000a6b     cmp w2, w10
81010054     b.ne 2f
e00309aa     mov x0, x9
210180d2     mov x1, 9  // FUTEX_WAIT_BITSET
23210091     add x3, x9, 8  // deadline
05008012     mov w5, -1
480c80d2     mov x8, 98  // futex
010000d4     svc 0
1fb801b1     cmn x0, 110  // ETIMEDOUT
a1feff54     b.ne 1b
000080d2     mov x0, 0
a80b80d2     mov x8, 93  // exit
010000d4     svc 0
280142a9  2: ldp x8, x0, [x9, 32]  // call
210943a9     ldp x1, x2, [x9, 48]
231144a9     ldp x3, x4, [x9, 64]
010000d4     svc 0
200d00f9     str x0, [x9, 24]  // result
20110091     add x0, x9, 4
0afc9f88     stlr w10, [x0]
210080d2     mov x1, 1  // FUTEX_WAKE
220080d2     mov x2, 1
480c80d2     mov x8, 98  // futex
010000d4     svc 0
e6ffff17     b 1b
"""

CALLS = {
    "close": 57,
    "close_range": 436,
    "exit": 93,
    "fchmod": 52,
    "fcntl": 25,
    "fstat": 80,
    "futex": 98,
    "openat": 56,
    "prctl": 167,
    "ptrace": 117,
    "read": 63,
    "timer_create": 107,
    "timer_delete": 111,
    "timer_settime": 110,
    "unshare": 97,
    "waitid": 95,
    "write": 64,
}
