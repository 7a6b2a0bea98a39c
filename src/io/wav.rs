//! Reads and writes WAV files of uncompressed sound.
//!
//! The usual crate, hound 3.5, has no float64, and fails on the padding after a chunk of odd length. It refuses the
//! open-ended files that tools write to a pipe, and reads one that was left unfinished as empty.

use std::io::{self, Read, Write};

use bytemuck::Pod;

use super::DataFile;
use super::source::{Endian, Source, read_error};
use crate::array::{Array, DType};
use crate::error::{Error, Result, bail, invalid};

const PCM: u16 = 1;
const FLOAT: u16 = 3;
/// The real tag is then the start of a GUID, which ends in [`GUID_END`].
const EXTENSIBLE: u16 = 0xfffe;
const GUID_END: &[u8] = b"\0\0\0\0\x10\0\x80\0\0\xaa\0\x38\x9b\x71";

/// A tool that cannot seek writes a length near 2 or 4 GB, rounded down to whole frames. Some write 0.
const OPEN_LENGTHS: [std::ops::RangeInclusive<u32>; 2] = [0x7ffe_0000..=0x8000_0000, 0xfffe_0000..=u32::MAX];

pub struct Sound {
    /// `[frames]`, or `[frames, channels]`.
    pub samples: Array,
    pub rate: u32,
}

struct Encoding {
    is_float: bool,
    channels: usize,
    rate: u32,
    /// The bytes of one sample. If it has fewer bits, they are the high ones.
    width: usize,
}

/// Integer samples are scaled to lie from -1 up to 1. `dtype` is float32 or float64.
pub fn read(file: &DataFile, dtype: DType) -> Result<Sound> {
    let read_whole = |mut source: Source| {
        let mut bytes = Vec::new();
        source.bytes.read_to_end(&mut bytes).map_err(read_error)?;
        decode(&bytes, dtype)
    };
    read_whole(file.open()?).map_err(|error| file.error(error))
}

fn cut_short() -> Error {
    read_error(io::ErrorKind::UnexpectedEof.into())
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N]> {
    bytes.get(offset..).and_then(|rest| rest.first_chunk()).copied().ok_or_else(cut_short)
}

fn decode(file: &[u8], dtype: DType) -> Result<Sound> {
    match (&field(file, 0)?, &field(file, 8)?) {
        (b"RIFF", b"WAVE") => {}
        (b"RIFX", _) => bail!("it is a big-endian WAV file (RIFX), which is not supported"),
        (b"RF64" | b"BW64", _) => bail!("it is a 64-bit WAV file (RF64), which is not supported"),
        _ => bail!("it is not a WAV file, since it does not start with `RIFF` and `WAVE`"),
    }
    let claimed_end = u32::from_le_bytes(field(file, 4)?) as usize + 8;
    let mut encoding = None;
    let mut offset = 12;
    while offset < file.len() {
        let name = field(file, offset)?;
        let len = u32::from_le_bytes(field(file, offset + 4)?);
        let rest = &file[offset + 8..];
        let body = rest.get(..len as usize);
        match (&name, &encoding) {
            (b"fmt ", _) => encoding = Some(Encoding::parse(body.ok_or_else(cut_short)?)?),
            (b"data", None) => bail!("its samples come before the `fmt ` chunk that describes them"),
            (b"data", Some(encoding)) => {
                // A file that is truly empty, with more chunks after this one, knows its own length.
                let is_unfinished = len == 0 && claimed_end != file.len();
                let is_open = OPEN_LENGTHS.iter().any(|lengths| lengths.contains(&len));
                let data = match body {
                    Some(body) if !is_unfinished && len != u32::MAX => body,
                    _ if is_open || is_unfinished => encoding.without_padding(rest),
                    _ => return Err(cut_short()),
                };
                return Ok(Sound { samples: encoding.samples(data, dtype)?, rate: encoding.rate });
            }
            _ => {}
        }
        // A chunk of odd length is followed by a zero, which some programs forget.
        offset += 8 + body.ok_or_else(cut_short)?.len();
        offset +=
            usize::from(len % 2 == 1 && file.get(offset).is_some_and(|byte| !byte.is_ascii_alphabetic()));
    }
    bail!("it has no `data` chunk; it may be only partly copied")
}

impl Encoding {
    fn parse(chunk: &[u8]) -> Result<Encoding> {
        let too_short = |_| invalid!("its `fmt ` chunk has only {} bytes", chunk.len());
        let number = |offset| field(chunk, offset).map(u16::from_le_bytes).map_err(too_short);
        let mut tag = number(0)?;
        if tag == EXTENSIBLE && field::<14>(chunk, 26).map_err(too_short)? == GUID_END {
            tag = number(24)?;
        }
        if tag != PCM && tag != FLOAT {
            let codec = match tag {
                0x02 | 0x11 => "ADPCM".into(),
                0x06 => "A-law".into(),
                0x07 => "mu-law".into(),
                0x31 => "GSM".into(),
                0x55 => "MP3".into(),
                _ => format!("format {tag:#06x}"),
            };
            bail!("its samples are in {codec}, and only PCM and floats are supported; convert it first");
        }
        let channels = usize::from(number(2)?);
        let frame_bytes = usize::from(number(12)?);
        let bits = usize::from(number(14)?);
        let rate = u32::from_le_bytes(field(chunk, 4)?);
        if channels == 0 || rate == 0 {
            bail!("it claims {channels} channels and {rate} frames a second");
        }
        let width = bits.div_ceil(8);
        let is_float = tag == FLOAT;
        let is_supported = if is_float { bits == 32 || bits == 64 } else { (1..=32).contains(&bits) };
        if !is_supported {
            bail!("{} samples of {bits} bits are not supported", if is_float { "float" } else { "PCM" });
        }
        if frame_bytes != width * channels {
            bail!("it claims {frame_bytes} bytes for a frame of {channels} samples of {bits} bits");
        }
        Ok(Encoding { is_float, channels, rate, width })
    }

    /// Data that runs to the end of the file may be followed by the zero that makes its length even.
    fn without_padding<'a>(&self, data: &'a [u8]) -> &'a [u8] {
        let is_padded = data.len().is_multiple_of(2) && data.len() % (self.width * self.channels) == 1;
        &data[..data.len() - usize::from(is_padded)]
    }

    fn samples(&self, data: &[u8], dtype: DType) -> Result<Array> {
        let frame_bytes = self.width * self.channels;
        if !data.len().is_multiple_of(frame_bytes) {
            bail!("its {} bytes of samples end within a frame of {frame_bytes} bytes", data.len());
        }
        let dims = [data.len() / frame_bytes, self.channels];
        let dims = &dims[..if self.channels == 1 { 1 } else { 2 }];
        let fraction = |bytes: [u8; 4]| f64::from(i32::from_le_bytes(bytes)) / -f64::from(i32::MIN);
        match (self.is_float, self.width) {
            (true, 4) => convert(data, dtype, dims, |bytes| f32::from_le_bytes(bytes).into()),
            (true, _) => convert(data, dtype, dims, f64::from_le_bytes),
            // Only these are unsigned.
            (false, 1) => convert(data, dtype, dims, |[high]| fraction([0, 0, 0, high ^ 0x80])),
            (false, 2) => convert(data, dtype, dims, |[low, high]| fraction([0, 0, low, high])),
            (false, 3) => convert(data, dtype, dims, |[low, middle, high]| fraction([0, low, middle, high])),
            (false, _) => convert(data, dtype, dims, fraction),
        }
    }
}

fn convert<const N: usize>(
    data: &[u8],
    dtype: DType,
    dims: &[usize],
    value: impl Fn([u8; N]) -> f64,
) -> Result<Array> {
    let values = data.as_chunks().0.iter().map(|&bytes| value(bytes));
    Array::filled_by(dtype, dims, |bytes| {
        if dtype == DType::F64 {
            fill(bytes, values);
        } else {
            fill(bytes, values.map(|value| value as f32));
        }
        Ok(())
    })
}

fn fill<T: Pod>(bytes: &mut [u8], values: impl Iterator<Item = T>) {
    for (element, value) in bytemuck::cast_slice_mut(bytes).iter_mut().zip(values) {
        *element = value;
    }
}

/// The samples' dtype picks the encoding, as in SciPy.
pub fn write(file: &DataFile, sound: &Sound) -> Result<()> {
    let samples = match sound.samples.dtype() {
        DType::F16 | DType::BF16 => sound.samples.convert(DType::F32)?,
        _ => sound.samples.clone(),
    };
    let header = header(&samples, sound.rate).map_err(|error| file.error(error))?;
    file.write(|file: &mut dyn Write| {
        file.write_all(&header)?;
        file.write_all(&Endian::Little.bytes_of(&samples))?;
        file.write_all(&[0][..samples.bytes().len() % 2])
    })
}

fn header(samples: &Array, rate: u32) -> Result<Vec<u8>> {
    let dtype = samples.dtype();
    let tag = match dtype {
        DType::U8 | DType::I16 | DType::I32 => PCM,
        DType::F32 | DType::F64 => FLOAT,
        _ => bail!("samples must be floats from -1 to 1, or PCM as uint8, int16 or int32, not {dtype}"),
    };
    let (frames, channels) = match *samples.dims() {
        [frames] => (frames, 1),
        [frames, channels] if channels > 0 => (frames, channels),
        ref dims => bail!("samples have the shape [frames] or [frames, channels], not {dims:?}"),
    };
    let Ok(frame_bytes) = u16::try_from(channels * dtype.width()) else {
        bail!("a WAV file cannot hold {channels} channels; samples have the shape [frames, channels]");
    };
    let Some(byte_rate) = rate.checked_mul(frame_bytes.into()) else {
        bail!("a WAV file cannot hold {rate} frames a second of {channels} channels");
    };
    let chunk = |name: &[u8], body: &[u8]| [name, &(body.len() as u32).to_le_bytes(), body].concat();
    let format = [
        &tag.to_le_bytes()[..],
        &(channels as u16).to_le_bytes(),
        &rate.to_le_bytes(),
        &byte_rate.to_le_bytes(),
        &frame_bytes.to_le_bytes(),
        &(8 * dtype.width() as u16).to_le_bytes(),
    ]
    .concat();
    let chunks = match tag {
        PCM => chunk(b"fmt ", &format),
        // Any other format has the length of its extension, and a count of frames.
        _ => {
            [chunk(b"fmt ", &[&format[..], &[0, 0]].concat()), chunk(b"fact", &(frames as u32).to_le_bytes())]
                .concat()
        }
    };
    let data_len = samples.bytes().len();
    let Ok(riff_len) = u32::try_from(4 + chunks.len() + 8 + data_len.next_multiple_of(2)) else {
        bail!("the samples take {data_len} bytes, and a WAV file holds at most 4 GB");
    };
    Ok([b"RIFF", &riff_len.to_le_bytes()[..], b"WAVE", &chunks, b"data", &(data_len as u32).to_le_bytes()]
        .concat())
}
