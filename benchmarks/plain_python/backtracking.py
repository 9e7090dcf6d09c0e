"""Backtracking and permutations."""

PUZZLE = "1...8...9.5...91.3..9.2..5.2.1...8....4.9...18..2....4.1.6...7.6...7.3....8..2..5"


def queens(n):
    solutions = []
    columns, diagonals, antidiagonals = set(), set(), set()

    def place(row, board):
        if row == n:
            solutions.append(board[:])
            return
        for col in range(n):
            if col in columns or row - col in diagonals or row + col in antidiagonals:
                continue
            columns.add(col)
            diagonals.add(row - col)
            antidiagonals.add(row + col)
            board.append(col)
            place(row + 1, board)
            board.pop()
            columns.remove(col)
            diagonals.remove(row - col)
            antidiagonals.remove(row + col)

    place(0, [])
    return solutions


def count_queens(largest):
    return {n: len(queens(n)) for n in range(1, largest + 1)}


def case_queens():
    return count_queens, (10,)


def find_empty(board):
    for row in range(9):
        for col in range(9):
            if board[row][col] == 0:
                return row, col
    return None


def is_valid(board, row, col, digit):
    if digit in board[row]:
        return False
    if any(board[i][col] == digit for i in range(9)):
        return False
    top, left = 3 * (row // 3), 3 * (col // 3)
    for i in range(top, top + 3):
        for j in range(left, left + 3):
            if board[i][j] == digit:
                return False
    return True


def solve(board):
    empty = find_empty(board)
    if empty is None:
        return True
    row, col = empty
    for digit in range(1, 10):
        if is_valid(board, row, col, digit):
            board[row][col] = digit
            if solve(board):
                return True
            board[row][col] = 0
    return False


def case_sudoku():
    digits = [int(char) for char in PUZZLE.replace(".", "0")]
    return solve, ([digits[n : n + 9] for n in range(0, 81, 9)],)


def next_permutation(items):
    i = len(items) - 2
    while i >= 0 and items[i] >= items[i + 1]:
        i -= 1
    if i < 0:
        return False
    j = len(items) - 1
    while items[j] <= items[i]:
        j -= 1
    items[i], items[j] = items[j], items[i]
    items[i + 1 :] = reversed(items[i + 1 :])
    return True


def most_flips(n):
    order = list(range(n))
    most = total = 0
    while next_permutation(order):
        stack = order[:]
        flips = 0
        while top := stack[0]:
            stack[: top + 1] = stack[top::-1]
            flips += 1
        most = max(most, flips)
        total += flips
    return most, total


def case_pancake_flips():
    return most_flips, (8,)
