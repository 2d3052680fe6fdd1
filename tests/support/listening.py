"""A registration listener that keeps what it hears."""


class Listener:
    def __init__(self):
        self.heard = []

    def on_registered(self, op):
        self.heard.append(("+", op.name()))

    def on_deregistered(self, op):
        self.heard.append(("-", op.name()))
