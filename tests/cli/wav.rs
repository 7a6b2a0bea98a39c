//! WAV files. `tests/data/foreign/wav_files.py` has other libraries write the samples.

use crate::archives::{sample, with_bytes};
use crate::sandbox::{NATIVE, Sandbox};

fn chunk(name: &[u8], body: &[u8]) -> Vec<u8> {
    [name, &(body.len() as u32).to_le_bytes(), body].concat()
}

fn riff(chunks: &[&[u8]]) -> Vec<u8> {
    chunk(b"RIFF", &[b"WAVE", &chunks.concat()[..]].concat())
}

/// For one channel at 8,000 frames a second.
fn format(tag: u16, bits: u16, extension: &[u8]) -> Vec<u8> {
    let fields = [tag, 1, 8000, 0, 1000 * bits, 0, bits / 8, bits].map(u16::to_le_bytes);
    chunk(b"fmt ", &[fields.as_flattened(), extension].concat())
}

/// 0.5 and -1, in 16 bits.
const SAMPLES: &[u8] = b"\x00\x40\x00\x80";

#[test]
fn each_encoding_loads_as_in_scipy() {
    let sandbox = Sandbox::on(NATIVE);
    for name in ["uint8", "int16", "int24", "int32", "float32", "float64"] {
        sandbox.write(&format!("{name}.wav"), sample(&format!("{name}.wav")));
    }
    sandbox.write("sounds.npz", sample("sounds.npz"));
    let code = r#"let sounds = load("sounds.npz");
        for name in sounds.keys() {
            let sound = load(name + ".wav");
            assert(sound.rate == 8000 && sound.samples.dtype == "float32" && sound.samples.shape == sounds[name].shape);
            assert(all(sound.samples == cast(sounds[name], "float32")));
            assert(all(load(name + ".wav", #{dtype: "float64"}).samples == sounds[name]));
        }
        sounds.len()"#;
    assert_eq!(sandbox.eval(code).text(), "6");
}

#[test]
fn a_saved_sound_has_scipys_bytes() {
    let sandbox = Sandbox::on(NATIVE);
    for (dtype, scale) in [("int16", "32768"), ("int32", "2147483648.0"), ("float32", "1"), ("float64", "1")]
    {
        let original = sample(&format!("{dtype}.wav"));
        sandbox.write("a.wav", &original);
        let code = format!(
            r#"let sound = load("a.wav", #{{dtype: "float64"}});
            sound.samples = cast(sound.samples * {scale}, "{dtype}");
            save("b.WAV", sound)"#
        );
        sandbox.eval(&code).text();
        assert_eq!(std::fs::read(sandbox.path("b.WAV")).unwrap(), original, "{dtype}");
    }
    let odd =
        r#"save("c.wav", #{samples: cast([0, 128, 192], "uint8"), rate: 1}); load("c.wav").samples.to_a()"#;
    assert_eq!(sandbox.eval(odd).text(), "[-1.0, 0.0, 0.5]");
}

#[test]
fn files_as_tools_write_them_give_the_same_samples() {
    let plain = format(1, 16, b"");
    let data = chunk(b"data", SAMPLES);
    let extension = b"\x16\0\x10\0\x04\0\0\0\x01\0\0\0\0\0\x10\0\x80\0\0\xaa\0\x38\x9b\x71";
    let streamed = |riff_len: u32, data_len: u32| {
        [b"RIFF", &riff_len.to_le_bytes()[..], b"WAVE", &plain, b"data", &data_len.to_le_bytes(), SAMPLES]
            .concat()
    };
    for file in [
        riff(&[&format(0xfffe, 16, extension), &data]),
        riff(&[
            &chunk(b"JUNK", b"odd"),
            b"\0",
            &plain,
            &chunk(b"LIST", b"INFO"),
            &data,
            &chunk(b"id3 ", b"tags"),
        ]),
        riff(&[&plain, &chunk(b"note", b"not padded!"), &data]),
        streamed(u32::MAX, u32::MAX),
        streamed(0x7fff_f024, 0x7fff_f000),
        streamed(0x8000_0024, 0x8000_0000),
        streamed(36, 0),
        streamed(0, 0),
    ] {
        assert_eq!(with_bytes("a.wav", &file, "t.samples.to_a()").text(), "[0.5, -1.0]");
    }
    let empty = riff(&[&plain, &chunk(b"data", b""), &chunk(b"LIST", b"INFO")]);
    assert_eq!(with_bytes("a.wav", &empty, "t.samples.shape").text(), "[0]");
}

#[test]
fn other_files_and_values_are_refused_with_their_cause() {
    let data = chunk(b"data", SAMPLES);
    let whole = riff(&[&format(1, 16, b""), &data]);
    for (file, cause) in [
        (whole[..whole.len() - 2].to_vec(), "partly copied"),
        (riff(&[&format(7, 8, b""), &data]), "mu-law"),
        (riff(&[&format(3, 16, b""), &data]), "float samples of 16 bits"),
        (riff(&[&format(1, 24, b""), &data]), "within a frame"),
        (riff(&[&format(1, 16, b"")]), "no `data` chunk"),
        ([b"RF64", &whole[4..]].concat(), "RF64"),
        (b"ID3 and then an MP3 file".to_vec(), "not a WAV file"),
    ] {
        with_bytes("a.wav", &file, "").fails_with(&["a.wav", cause]);
    }
    for (value, cause) in [
        ("zeros([9])", "`samples` and `rate`"),
        ("#{samples: zeros([9]), rate: 0}", "`rate` must be"),
        ("#{samples: zeros([2, 2, 2]), rate: 8000}", "[frames, channels]"),
        ("#{samples: zeros([2, 44100]), rate: 44100}", "44100 channels"),
        ("#{samples: [true], rate: 8000}", "not bool"),
    ] {
        Sandbox::on(NATIVE).eval(&format!(r#"save("a.wav", {value})"#)).fails_with(&[cause]);
    }
}
