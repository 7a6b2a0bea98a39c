//! The file of kernel variants: a line that gives its version, then rows of `kernel_id;variant`.

use super::store::RowFormat;

pub struct Format;

impl RowFormat for Format {
    type Row = String;
    const FORM: &str = "kernel_id;variant";
    const VERSION_LINE: Option<(&str, u32)> = Some(("tensorsh variants", 1));

    fn parse(row: &str) -> Option<(&str, String)> {
        row.split_once(';').map(|(id, variant)| (id, variant.into()))
    }

    fn show(variant: &String) -> String {
        variant.clone()
    }
}
