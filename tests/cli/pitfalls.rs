//! Code that means something else in Python keeps its result, and warns once.

use crate::sandbox::{NATIVE, Sandbox};
use crate::typing::gives;

const SETUP: &str = "let a = arange(5); let t = array([3, 1, 2]); let n = 3;";

#[test]
fn a_pitfall_warns_once_and_names_its_line() {
    for (code, result, cause) in [
        ("a[1 < a < 4]", "[0 1 2 3 4]", "do not chain"),
        ("0 <= a[1] + 1 <= abs(-1)", "true", "do not chain"),
        ("let hits = 0; for i in 0..3 { if 0<i<9 { hits += 1 } } hits", "0", "do not chain"),
        ("`${n == 3 == 3}`", "false", "do not chain"),
        ("10^6", "12", "`**`"),
        ("2 ^ n", "1", "`**`"),
        ("t ^ 2 + 1", "[0 2 1]", "`**`"),
        ("where([1.0, 2.0] > 1, 1, 0)", "0", "array(list)"),
        ("0.5 <= [1]", "false", "array(list)"),
        ("\"3\" > 2", "false", "parse_float"),
        ("t.sort(); t", "[3 1 2]", "t = sort(t)"),
        ("if true { sort(t, 0); n = 1; } t", "[3 1 2]", "t = sort(t)"),
        ("let list = [1, 2]; shuffle(list); list", "[1, 2]", "list = shuffle(list)"),
        ("let h = 6.626e-34; h * h / ones(1)", "[0.]", "4.390e-67 becomes 0"),
        ("let x = ones(1); x *= -1e50; x", "[-inf]", "float64"),
    ] {
        let output = Sandbox::on(NATIVE).eval(&format!("{SETUP}\n{code}"));
        let warning = output.stderr.clone();
        assert_eq!(output.text(), result, "{code}");
        assert!(warning.starts_with("warning: <input>:2: ") && warning.contains(cause), "{code}: {warning}");
        assert_eq!(warning.lines().count(), 1, "{code}: {warning}");
    }
}

#[test]
fn code_that_only_resembles_a_pitfall_is_quiet() {
    gives(
        SETUP,
        &[
            ("a[1 < a & a < 4]", "[2 3]"),
            (
                "[(1 < a) < 1, n < 4 == n < 5, n < 4, n < 2]",
                "[[true, true, false, false, false], true, true, false]",
            ),
            ("if n < 4 { n = 5 } n < 4", "false"),
            ("switch n { 3 if n < 4 => n < 5, _ => n < 2 }", "true"),
            ("`${n < 4} < ${n < 2}`", "true < false"),
            ("[n ^ 1, n ^ 0x2, n ^ 255]", "[2, 1, 252]"),
            ("t = sort(t); t", "[1 2 3]"),
            ("fn sorted(x) { sort(x); } sorted(t)", "[1 2 3]"),
            ("fn shuffle() { this = 0 } n.shuffle(); n", "0"),
            ("[ones(1, \"float64\") * 1e50 > 1e49, ones(1) * 0.0, ones(1) * inf]", "[[true], [0.0], [inf]]"),
        ],
    );
}
