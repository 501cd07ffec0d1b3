"""Serves the model in this folder over HTTP: python serve.py [--port=8000]"""

from pathlib import Path

from predictor.server import main

if __name__ == "__main__":
    main(Path(__file__).parent)
