"""Reversi, between a player that looks ahead and a greedy one."""

from dataclasses import dataclass

EMPTY, BLACK, WHITE = 0, 1, -1
STEPS = [(dx, dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1) if dx or dy]


class Square:
    def __init__(self, x, y):
        self.x = x
        self.y = y
        self.colour = EMPTY

    def is_empty(self):
        return self.colour == EMPTY

    def flip(self):
        self.colour = -self.colour


@dataclass
class Move:
    square: Square
    colour: int
    captured: list

    def play(self):
        self.square.colour = self.colour
        for square in self.captured:
            square.flip()

    def undo(self):
        self.square.colour = EMPTY
        for square in self.captured:
            square.flip()


class Board:
    def __init__(self, size):
        self.size = size
        self.squares = [Square(x, y) for y in range(size) for x in range(size)]
        low, high = size // 2 - 1, size // 2
        self.at(low, low).colour = self.at(high, high).colour = WHITE
        self.at(low, high).colour = self.at(high, low).colour = BLACK

    def at(self, x, y):
        return self.squares[y * self.size + x]

    def contains(self, x, y):
        return 0 <= x < self.size and 0 <= y < self.size

    def is_corner(self, square):
        return square.x in (0, self.size - 1) and square.y in (0, self.size - 1)

    def captured_along(self, square, colour, dx, dy):
        line = []
        x, y = square.x + dx, square.y + dy
        while self.contains(x, y):
            other = self.at(x, y)
            if other.is_empty():
                break
            if other.colour == colour:
                return line
            line.append(other)
            x += dx
            y += dy
        return []

    def moves(self, colour):
        moves = []
        for square in self.squares:
            if square.is_empty():
                captured = []
                for dx, dy in STEPS:
                    captured += self.captured_along(square, colour, dx, dy)
                if captured:
                    moves.append(Move(square, colour, captured))
        return moves

    def score(self, colour):
        return colour * sum(square.colour * (8 if self.is_corner(square) else 1) for square in self.squares)


class Player:
    def __init__(self, colour):
        self.colour = colour

    def choose(self, board):
        return max(board.moves(self.colour), key=lambda move: self.rate(board, move), default=None)


class Greedy(Player):
    def rate(self, board, move):
        return len(move.captured)


class Planner(Player):
    def __init__(self, colour, depth):
        super().__init__(colour)
        self.depth = depth

    def rate(self, board, move):
        move.play()
        value = -self.search(board, -self.colour, self.depth - 1, -1000, 1000)
        move.undo()
        return value

    def search(self, board, colour, depth, alpha, beta):
        moves = board.moves(colour) if depth else []
        if not moves:
            return board.score(colour)
        for move in moves:
            move.play()
            alpha = max(alpha, -self.search(board, -colour, depth - 1, -beta, -alpha))
            move.undo()
            if alpha >= beta:
                break
        return alpha


def play(board, players):
    history = []
    turn = passes = 0
    while passes < 2:
        move = players[turn % 2].choose(board)
        turn += 1
        if move is None:
            passes += 1
            continue
        passes = 0
        move.play()
        history.append((move.square.x, move.square.y))
    return history, board.score(BLACK)


def case_board_game():
    return play, (Board(8), [Planner(BLACK, depth=2), Greedy(WHITE)])
