//! `load` and `save` for WAV files, which a script sees as `#{samples, rate}`.

use rhai::{Dynamic, Map};

use super::creation::labelled_constant;
use crate::array::{Array, DType};
use crate::error::{Result, bail, invalid};
use crate::graph::Tensor;
use crate::io::DataFile;
use crate::io::wav::{self, Sound};
use crate::script::engine::call::Call;
use crate::script::engine::convert::{FromScript, describe};

pub fn load(c: &Call, file: &DataFile, convert: impl Fn(Array) -> Result<Array>) -> Result<Dynamic> {
    let dtype = match c.optional("dtype")? {
        Some(DType::F64) => DType::F64,
        Some(dtype) if !dtype.is_inexact() => bail!("samples load as floats from -1 to 1, not as {dtype}"),
        _ => DType::F32,
    };
    let Sound { samples, rate } = wav::read(file, dtype)?;
    let samples = labelled_constant(c, convert(samples)?)?;
    Ok(Map::from([("samples".into(), samples), ("rate".into(), Dynamic::from_int(rate.into()))]).into())
}

pub fn save(c: &Call, file: &DataFile, map: Option<Map>) -> Result<()> {
    let map = map.unwrap_or_default();
    let (Some(samples), Some(rate), 2) = (map.get("samples"), map.get("rate"), map.len()) else {
        return Err(
            file.error("a sound is a map of just `samples` and `rate`, such as #{samples: t, rate: 16000}")
        );
    };
    let Some(samples) = c.read::<Tensor>(samples)? else {
        bail!("`samples` must be {}, not {}", Tensor::expected(), describe(samples));
    };
    let whole_rate = c.read::<i64>(rate)?.and_then(|rate| u32::try_from(rate).ok()).filter(|&rate| rate > 0);
    let rate = whole_rate
        .ok_or_else(|| invalid!("`rate` must be a count of frames a second, not {}", describe(rate)))?;
    wav::write(file, &Sound { samples: c.runtime().evaluate(&samples)?.convert(samples.dtype)?, rate })
}
