"""Three building blocks of neural networks, each set by hand to do one job that can be checked."""

import numpy as np

from bayeskit import layers

print("Attention is a soft look-up: a sharper query picks its key's value more cleanly.")
keys, values = np.eye(3), [[10.0], [20.0], [30.0]]
for sharpness in (0, 2, 20):
    output = layers.attention(sharpness * keys[:1], keys, values)
    print(f"  sharpness {sharpness:>2}: {output.item():.2f}")

print("\nCausal self-attention with blank queries is a running mean.")
blank = np.zeros((1, 1))
print(" ", layers.self_attention(values, blank, blank, np.eye(1), causal=True).ravel())

print("\nAn LSTM cell as a latch: it stores the first input when the second is 1.")
weights = np.array(  # the columns are the value, the write signal and the hidden state
    [
        [0, 20, 0],  # the input gate opens on a write
        [0, -20, 0],  # the forget gate closes on a write
        [1, 0, 0],  # the candidate is the value
        [0, 0, 0],  # the output gate is left to its bias
    ]
)
hidden = cell = np.zeros(1)
for value, write in [(0.5, 1), (-0.9, 0), (0.1, 0), (-0.3, 1), (0.8, 0)]:
    hidden, cell = layers.lstm_step([value, write], hidden, cell, weights, [-10, 10, 0, 10])
    print(f"  value {value:+.1f}, write {write}: holds {np.arctanh(cell.item()):+.2f}")

print("\nA convolution finds the vertical edges of a square.")
image = np.pad(np.ones((3, 3)), 1)[None]
print(layers.conv2d(image, [[[[-1, 1]]]])[0].astype(int))

print("\nStrides halve an image, and transposed convolutions bring its size back.")
sizes = [224]
for _ in range(3):
    sizes.append(layers.output_size(sizes[-1], kernel=3, stride=2, padding=1))
for _ in range(3):
    sizes.append(layers.transposed_output_size(sizes[-1], 3, 2, padding=1, output_padding=1))
print(" ", " -> ".join(map(str, sizes)))
