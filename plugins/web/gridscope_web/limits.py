"""What a server accepts. docs/web.md states each of these."""

GAMES = 200
# Browsers for each game that the server may hold: those in play, and those who wait or read.
BROWSERS_PER_GAME = 5
MESSAGE_BYTES = 2**16
MESSAGES_PER_SECOND = 60
FPS = 30
CELLS = 10_000

PARTICIPANTS = 10_000
ID_CHARACTERS = 100
ANSWER_CHARACTERS = 1000
ROUNDS, QUESTIONS = 100, 20
STUDY_BYTES = 2**20

HELLO_SECONDS = 10.0
IDLE_SECONDS = 600.0
PATIENCE_SECONDS = 30.0
