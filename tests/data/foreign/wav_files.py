"""Has SciPy and Python's `wave` write the WAV samples. What SciPy reads from them goes into `sounds.npz`."""

import wave
from pathlib import Path

import numpy as np
from scipy.io import wavfile

HERE = Path(__file__).parent
RATE = 8000

ramp = np.linspace(-1, 0.9, 14).reshape(7, 2)
wavfile.write(HERE / "uint8.wav", RATE, (ramp[:, 0] * 128 + 128).astype(np.uint8))
wavfile.write(HERE / "int16.wav", RATE, (ramp * 2**15).astype(np.int16))
wavfile.write(HERE / "int32.wav", RATE, (ramp * 2**31).astype(np.int32))
wavfile.write(HERE / "float32.wav", RATE, (ramp * 3).astype(np.float32))
wavfile.write(HERE / "float64.wav", RATE, ramp[:, 1])
with wave.open(str(HERE / "int24.wav"), "wb") as file:
    file.setparams((2, 3, RATE, 0, "NONE", ""))
    file.writeframes(b"".join(int(x * 2**23).to_bytes(3, "little", signed=True) for x in ramp.flat))

sounds = {}
for path in sorted(HERE.glob("*.wav")):
    samples = wavfile.read(path)[1]
    if samples.dtype == np.uint8:
        samples = (samples.astype(np.float64) - 128) / 128
    elif samples.dtype.kind == "i":
        samples = samples / -float(np.iinfo(samples.dtype).min)
    sounds[path.stem] = samples.astype(np.float64)
np.savez(HERE / "sounds.npz", **sounds)
