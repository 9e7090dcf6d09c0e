"""The stubs for Linux on x86-64: each instruction's bytes, and then its source for the GNU assembler."""

BELL = """
f30f1efa           endbr64
4189f8             mov r8d, edi
b827000000         mov eax, 39  # getpid
0f05               syscall
483b05eb000000     cmp rax, [rip+pid]
7529               jne 1f
488b3dea000000     mov rdi, [rip+counts]
f042ff0487         lock inc dword ptr [rdi+r8*4]
f0ff07             lock inc dword ptr [rdi]
be01000000         mov esi, 1  # FUTEX_WAKE
baffffff7f         mov edx, 0x7fffffff
b8ca000000         mov eax, 202  # futex
0f05               syscall
4489c7             mov edi, r8d
ff25d0000000       jmp [rip+handler]
4489c7          1: mov edi, r8d
ff25cf000000       jmp [rip+elsewhere]
"""

GUARD = """
f30f1efa           endbr64
4189f8             mov r8d, edi
488b05f2000000     mov rax, [rip+number]
488b3df3000000     mov rdi, [rip+first]
488b35f4000000     mov rsi, [rip+second]
488b15f5000000     mov rdx, [rip+third]
0f05               syscall
4489c7             mov edi, r8d
483b05f1000000     cmp rax, [rip+expected]
7506               jne 1f
ff25f1000000       jmp [rip+handler]
488d3502010000  1: lea rsi, [rip+zeros]  # SIG_DFL, with no flags
31d2               xor edx, edx
41ba08000000       mov r10d, 8
b80d000000         mov eax, 13  # rt_sigaction
0f05               syscall
488b3de4000000     mov rdi, [rip+argument]
ff25d6000000       jmp [rip+ending]
"""

DEPUTY = """
f30f1efa           endbr64
4889fb             mov rbx, rdi
8b5304          1: mov edx, [rbx+4]  # answered
3b13               cmp edx, [rbx]  # asked
7527               jne 2f
4889df             mov rdi, rbx
be09000000         mov esi, 9  # FUTEX_WAIT_BITSET
4c8d5308           lea r10, [rbx+8]  # deadline
41b9ffffffff       mov r9d, -1
b8ca000000         mov eax, 202  # futex
0f05               syscall
83f892             cmp eax, -110  # ETIMEDOUT
75db               jne 1b
31ff               xor edi, edi
b83c000000         mov eax, 60  # exit
0f05               syscall
488b4320        2: mov rax, [rbx+32]  # call
488b7b28           mov rdi, [rbx+40]
488b7330           mov rsi, [rbx+48]
488b5338           mov rdx, [rbx+56]
4c8b5340           mov r10, [rbx+64]
4c8b4348           mov r8, [rbx+72]
0f05               syscall
48894318           mov [rbx+24], rax  # result
488d7b04           lea rdi, [rbx+4]
f0ff07             lock inc dword ptr [rdi]
be01000000         mov esi, 1  # FUTEX_WAKE
ba01000000         mov edx, 1
b8ca000000         mov eax, 202  # futex
0f05               syscall
eb9a               jmp 1b
"""

CALLS = {
    "close": 3,
    "close_range": 436,
    "exit": 60,
    "fchmod": 91,
    "fcntl": 72,
    "fstat": 5,
    "futex": 202,
    "openat": 257,
    "prctl": 157,
    "ptrace": 101,
    "read": 0,
    "timer_create": 222,
    "timer_delete": 226,
    "timer_settime": 223,
    "unshare": 272,
    "waitid": 247,
    "write": 1,
}
