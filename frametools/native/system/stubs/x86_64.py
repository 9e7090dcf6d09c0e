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
8b6b04          1: mov ebp, [rbx+4]  # answered
3b2b               cmp ebp, [rbx]  # asked
753e               jne 2f
488d7b04           lea rdi, [rbx+4]
be01000000         mov esi, 1  # FUTEX_WAKE
ba01000000         mov edx, 1
b8ca000000         mov eax, 202  # futex
0f05               syscall
4889df             mov rdi, rbx
be09000000         mov esi, 9  # FUTEX_WAIT_BITSET
89ea               mov edx, ebp
4c8d5308           lea r10, [rbx+8]  # deadline
41b9ffffffff       mov r9d, -1
b8ca000000         mov eax, 202  # futex
0f05               syscall
83f892             cmp eax, -110  # ETIMEDOUT
75c4               jne 1b
31ff               xor edi, edi
b83c000000         mov eax, 60  # exit
0f05               syscall
400fb6ed        2: movzx ebp, bpl
c1e506             shl ebp, 6
488d6c2b18         lea rbp, [rbx+rbp+24]  # calls[answered % 256]
488b4500           mov rax, [rbp]
488b7d08           mov rdi, [rbp+8]
488b7510           mov rsi, [rbp+16]
488b5518           mov rdx, [rbp+24]
4c8b5520           mov r10, [rbp+32]
4c8b4528           mov r8, [rbp+40]
0f05               syscall
48894500           mov [rbp], rax
f0ff4304           lock inc dword ptr [rbx+4]
eb8b               jmp 1b
"""

CALLS = {
    "close": 3,
    "close_range": 436,
    "exit": 60,
    "fcntl": 72,
    "fstat": 5,
    "futex": 202,
    "getdents64": 217,
    "openat": 257,
    "prctl": 157,
    "pread64": 17,
    "ptrace": 101,
    "read": 0,
    "readlinkat": 267,
    "socket": 41,
    "timer_create": 222,
    "timer_delete": 226,
    "timer_settime": 223,
    "unshare": 272,
    "waitid": 247,
    "write": 1,
}
