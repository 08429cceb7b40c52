"""The hot path: callbacks, runs, trees and what is kept. All of its state is in `state.pxd`."""
