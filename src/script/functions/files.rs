//! Files and plain output.

use std::path::{Path, PathBuf};

use rhai::Dynamic;

use super::binary_files;
use crate::error::{Error, Result, bail};
use crate::graph::Tensor;
use crate::io::{self, CsvOptions, Format};
use crate::script::call::Call;
use crate::script::declaration::{Function, plain};
use crate::script::sites;
use crate::{console, files};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("load(path, #{dtype, header, delimiter, skip, name})", "Reads a .npy, .png, .jpg or IDX file as a tensor, a .npz or .safetensors file as a map, or a .csv or .tsv file of numbers as a float32 matrix without its header. `header`, `delimiter` and `skip` are for those two.",
        r#"write_text("t.csv", "a,b\n1,2\n"); load("t.csv") => [[1.0, 2.0]]"#, load),
    plain("save(path, value)", "Evaluates a tensor and writes it as a .npy, .png, .jpg or IDX file, or a map of tensors as a .npz or .safetensors file.", r#"save("t.npy", eye(2)); load("t.npy")[0] => [1.0, 0.0]"#, |c| {
        let path = path(c)?;
        match Format::of(&path) {
            Some(format) => binary_files::save(c, &path, format).map(Dynamic::from),
            None => Err(Error::file(&path, "unknown kind of file; .npy, .npz, .safetensors, .png, .jpg and .idx can be saved")),
        }
    }),
    plain("read_text(path)", "The text of a UTF-8 file.", r#"write_text("t.txt", "hi"); read_text("t.txt") => "hi""#, |c| files::read_text(&path(c)?).map(Dynamic::from)),
    plain("write_text(path, text)", "Replaces a file with some text.", r#"write_text("t.txt", "hi") => ()"#, |c| {
        let text: String = c.get("text")?;
        files::write_atomically(&path(c)?, |file| file.write_all(text.as_bytes())).map(Dynamic::from)
    }),
    plain("write(text)", "Prints with no newline.", r#"write("") => ()"#, |c| {
        let text = c.context().call_fn::<String>("to_string", (c.get::<Dynamic>("text")?,));
        text.map(|text| console::write(&text)).map(Dynamic::from).map_err(|error| Error::Script(error))
    }),
    plain("script_dir()", "The folder of the calling script, to find files beside it. Other paths start from the working folder.",
        r#"type_of(script_dir()) => "string""#, |c| Ok(script_dir(c).display().to_string().into())),
];

pub fn script_dir(c: &Call) -> PathBuf {
    let file = sites::file_at(c.context().call_position(), c.context().call_source().unwrap_or(""));
    Path::new(&*file)
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
        .into()
}

fn path(c: &Call) -> Result<PathBuf> {
    c.get("path")
}

fn load(c: &Call) -> Result<Dynamic> {
    let delimiter = match c.optional::<String>("delimiter")?.map(|text| text.parse::<char>()) {
        Some(Err(_)) => bail!("`delimiter` must be one character"),
        delimiter => delimiter.and_then(Result::ok),
    };
    let options = CsvOptions { header: c.optional("header")?, delimiter, skip: c.get_or("skip", 0)? };
    let path = path(c)?;
    match Format::of(&path) {
        Some(_) if options != CsvOptions::default() => {
            Err(Error::file(&path, "this kind of file takes no option but `dtype`"))
        }
        Some(format) => binary_files::load(c, &path, format),
        None => {
            c.label(Tensor::constant(io::load(&path, c.optional("dtype")?, &options)?)).map(Dynamic::from)
        }
    }
}
