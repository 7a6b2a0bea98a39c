//! Tensors of strings are ordered and parsed. Expected values are NumPy's.

use crate::sandbox::{NATIVE, Sandbox};
use crate::typing::gives;

#[test]
fn strings_are_ordered_by_code_point() {
    gives(
        r#"let s = array(["b", "é", "B", "b", "", "ab"]);"#,
        &[
            ("[sort(s), argsort(s)]", r#"[["", "B", "ab", "b", "b", "é"], [4, 2, 5, 0, 3, 1]]"#),
            (
                "sort(s.reshape(2, 3), 0, #{descending: true}).tolist()",
                r#"[["b", "é", "ab"], ["b", "", "B"]]"#,
            ),
            (
                "unique_all(s)",
                r#"[["", "B", "ab", "b", "é"], [4, 2, 5, 0, 1], [3, 4, 1, 3, 0, 2], [1, 1, 1, 2, 1]]"#,
            ),
            (r#"[unique(s[s > "ab"]), unique(s[:0]).size]"#, r#"[["b", "é"], 0]"#),
            (
                r#"[s[s <= "a"], s[greater_equal("B", s)], s[s < s[::-1]]]"#,
                r#"[["B", ""], ["B", ""], ["B", "", "ab"]]"#,
            ),
        ],
    );
    Sandbox::on(NATIVE).eval(r#"sort(variable(["b", "a"]))"#).fails_with(&["string"]);
}

#[test]
fn a_cast_parses_strings() {
    gives(
        "",
        &[
            (
                r#"array([[" 1.5", "-2e3"], ["nan", "NA"]]).astype("float64").tolist()"#,
                "[[1.5, -2000.0], [NaN, NaN]]",
            ),
            (r#"cast(["007", "9007199254740993"], "int64").tolist()"#, "[7, 9007199254740993]"),
        ],
    );
    for (text, dtype, cause) in [
        ("<LOD", "float32", "\"<LOD\" is not a number"),
        ("1,250", "float32", "\"1,250\" is not a number"),
        ("1.5", "int32", "not an integer"),
        ("300", "uint8", "does not fit"),
    ] {
        Sandbox::on(NATIVE).eval(&format!("cast([{text:?}], {dtype:?})")).fails_with(&[cause]);
    }
}
