//! Plots, histograms and images, as text and as files; and the progress line.

use tiny_skia::Pixmap;

use crate::sandbox::{NATIVE, Sandbox};

pub const BLUE: [u8; 3] = [0x1f, 0x77, 0xb4];
const ORANGE: [u8; 3] = [0xff, 0x7f, 0x0e];

pub fn sandbox() -> Sandbox {
    Sandbox::on(NATIVE).with("COLUMNS", "40").with("TERM", "xterm").with("COLORTERM", "").with("NO_COLOR", "")
}

/// Runs code that writes `p.svg`.
pub fn svg(code: &str) -> String {
    let sandbox = sandbox();
    sandbox.eval(code).text();
    sandbox.read("p.svg")
}

pub fn texts(svg: &str) -> Vec<&str> {
    svg.lines()
        .filter_map(|line| line.strip_suffix("</text>")?.split_once('>'))
        .map(|(_, text)| text)
        .collect()
}

/// Runs code that writes `p.png`.
pub fn png(code: &str) -> Pixmap {
    let sandbox = sandbox();
    sandbox.eval(code).text();
    Pixmap::load_png(sandbox.path("p.png")).unwrap()
}

/// The mean position of the pixels of a colour, from the top left.
pub fn centre(picture: &Pixmap, colour: [u8; 3]) -> [usize; 2] {
    let pixels = picture.data().chunks(4).enumerate();
    let found: Vec<usize> = pixels.filter(|(_, pixel)| pixel[..3] == colour).map(|(at, _)| at).collect();
    assert!(!found.is_empty(), "nothing is {colour:?}");
    let width = picture.width() as usize;
    let mean =
        |coordinate: &dyn Fn(&usize) -> usize| found.iter().map(coordinate).sum::<usize>() / found.len();
    [mean(&|at| at % width), mean(&|at| at / width)]
}

#[test]
fn a_piped_plot_is_plain_text_that_fits_the_width() {
    let code =
        r#"plot([10, 20], [[0, 0], [5, 5]], #{legend: ["low", "high"], title: "T\x1b[1m", xlabel: "step"})"#;
    let text = sandbox().eval(code).text();
    assert!(!text.contains('\x1b') && text.lines().all(|line| line.chars().count() <= 40), "{text}");
    for part in ["5 ┤ ×××", "0 ┤ •••", "10", "20", "step", "• low   × high"] {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[test]
fn a_png_has_each_class_where_its_points_are() {
    let picture = png(r#"plot([0, 9], [0, 9], #{classes: [0, 1], legend: ["", ""], file: "p.png"})"#);
    let first = centre(&picture, BLUE);
    let second = centre(&picture, ORANGE);
    assert!(first[0] + 1000 < second[0] && second[1] + 600 < first[1], "{first:?} {second:?}");
}

#[test]
fn x_and_y_come_from_one_draw() {
    let text = sandbox().eval("let x = random_normal([99]); plot(x, x - x, #{classes: x > 0})").text();
    let points = text.lines().find(|line| line.contains('•')).unwrap();
    assert!(points.rfind('•') < points.find('×'), "{text}");
}

#[test]
fn a_png_has_its_title_drawn() {
    let ink_at_top = |title: &str| {
        let picture = png(&format!(r#"imshow([[1]], #{{title: {title:?}, file: "p.png"}})"#));
        picture.data()[..picture.width() as usize * 4 * 70].iter().filter(|&&level| level < 128).count()
    };
    assert!(ink_at_top(" ") == 0 && ink_at_top("λ") > 100);
}

#[test]
fn text_stays_text_in_an_svg() {
    let svg =
        svg(r#"plot([1, 2], [3, 4], #{title: "</text><b>&\x00", classes: ["b<", "a"], file: "p.svg"})"#);
    assert_eq!(texts(&svg), ["a", "b&lt;", "1", "2", "3", "4", "&lt;/text&gt;&lt;b&gt;&amp; "]);
}

#[test]
fn a_long_line_is_thinned_but_keeps_its_spike_and_its_gaps() {
    let svg = svg(r#"let y = zeros([100000]); y[31234] = 7; y[70000] = nan; plot(y, #{file: "p.svg"})"#);
    let lines: Vec<&str> = svg.lines().filter(|line| line.contains("#1f77b4")).collect();
    let heights = |line: &str| {
        let heights = line.split(',').skip(1).map(|rest| rest.split([' ', '"']).next().unwrap());
        heights.collect::<std::collections::HashSet<_>>().len()
    };
    assert_eq!(lines.iter().map(|line| heights(line)).collect::<Vec<_>>(), [2, 1]);
    assert!(svg.len() < 30_000);
}

#[test]
fn a_histogram_has_a_bar_for_each_whole_number() {
    let svg = svg(r#"hist(constant([1, 3, 3, 3, 4, 4], "uint8"), #{file: "p.svg"})"#);
    let height = |bar: &str| bar.split("height=\"").nth(1)?.split('"').next()?.parse::<f64>().ok();
    let heights: Vec<f64> =
        svg.lines().filter(|line| line.starts_with("<rect x")).filter_map(height).collect();
    assert_eq!(
        heights.iter().map(|height| (height / heights[0]).round()).collect::<Vec<_>>(),
        [1.0, 3.0, 2.0]
    );
    assert_eq!(texts(&svg), ["1", "2", "3", "4", "0", "1", "2", "3"]);
}

#[test]
fn values_on_the_edges_of_bins_are_shared_evenly() {
    let svg = svg(r#"hist(arange(101), #{bins: 100, file: "p.svg"})"#);
    assert_eq!(svg.matches("<rect x").count(), 100);
}

#[test]
fn an_image_keeps_its_colours_and_its_first_row_on_top() {
    for full in ["255", "1.0"] {
        let picture = png(&format!(r#"imshow([[[{full}, 0, 0]], [[0, 0, {full}]]], #{{file: "p.png"}})"#));
        assert!(centre(&picture, [255, 0, 0])[1] < centre(&picture, [0, 0, 255])[1]);
    }
    let text = sandbox().eval("imshow([[-2, 5], [nan, 5]])").text();
    assert!(text.contains("    @@@@\n") && text.contains("????@@@@\n") && text.ends_with("@ 5"), "{text}");
}

#[test]
fn awkward_data_is_drawn() {
    let code = r#"
        for data in [[7], [0, 0], [nan, inf], [1, nan, 2], [-1.7e308, 1.7e308], [1.79e308], [1e-320, 0.0], [true, false],
                     [1.0, 1.0000000000000002], [9223372036854775807, 9223372036854775806], ones([3], "bfloat16")] {
            for options in [#{}, #{file: "p.svg"}] {
                plot(data, data, options);
                hist(data, options);
                assert(options.len() == 0 || !read_text("p.svg").contains("NaN"));
            }
            imshow([data]);
        }
        imshow(ones([1, 9999, 4]));
        imshow(ones([9999, 1]));"#;
    let output = sandbox().with("COLUMNS", "1").eval(code);
    assert!(output.stderr.contains("not drawn: 1 of 3 values"), "{}", output.stderr);
    output.text();
}

#[test]
fn wrong_calls_say_what_is_wrong() {
    for (code, words) in [
        ("plot([])", "no values"),
        ("plot([\"a\"])", "strings"),
        ("plot([1, 2], [1, 2, 3])", "x has 2 values and y has 3"),
        ("plot(ones([2, 2, 2]))", "[2, 2, 2]"),
        ("plot([1, 2], #{legend: [\"a\", \"b\"]})", "2 names for 1 series"),
        ("plot([1, 2], #{classes: [0.5, 1]})", "whole numbers"),
        ("plot([1, 2], #{classes: [1, 2], legend: [\"a\", \"b\"]})", "no name for class 2"),
        ("plot([1], #{file: \"p.pdf\"})", ".png or .svg"),
        ("hist([1], #{bins: 0})", "from 1 to 1000"),
        ("imshow(ones([3, 8, 8]))", "transpose"),
        ("progress(10)", "0..100"),
    ] {
        sandbox().eval(code).fails_with(&[words]);
    }
}

#[test]
fn without_a_terminal_progress_only_gives_its_items() {
    let code = r#"for items in [2..4, 5..=6, 3..0, range(9, 6, -2), ["a"], constant([8])] {
        for item in progress(items, || { throw "unseen" }) { write(`${item} `); }
    }"#;
    let output = sandbox().eval(code);
    assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("2 3 5 6 9 7 a 8 ", ""));
}

#[cfg(target_os = "linux")]
mod in_a_terminal {
    use std::io::Read;

    use super::{Sandbox, sandbox};

    /// All that the code writes to a terminal of 60 columns.
    fn written(sandbox: Sandbox, code: &str) -> String {
        let [mut ours, theirs] = crate::pty::open(24, 60);
        let stdout = theirs.try_clone().unwrap();
        let mut child = sandbox.command().args(["-e", code]).stdout(stdout).stderr(theirs).spawn().unwrap();
        let mut bytes = Vec::new();
        // A terminal ends with an error, when its other side is closed.
        let _ = ours.read_to_end(&mut bytes);
        child.wait().unwrap();
        String::from_utf8(bytes).unwrap()
    }

    /// The lines as they stay on the screen.
    fn seen(written: &str) -> Vec<String> {
        let mut terminal = vt100::Parser::new(24.try_into().unwrap(), 60.try_into().unwrap(), 0);
        terminal.process(written.as_bytes());
        let text = terminal.screen().rows(0, 60).collect::<Vec<_>>().join("\n");
        text.trim_end().lines().map(|line| line.trim_end().into()).collect()
    }

    #[test]
    fn pictures_have_colour_unless_it_is_refused() {
        assert!(written(sandbox(), "plot([1, 2])").contains("\x1b[38;5;"));
        let red = written(sandbox().with("COLORTERM", "truecolor"), "imshow([[[255, 0, 0]]])");
        assert!(red.contains("\x1b[38;2;255;0;0m"), "{red}");
        let plain = written(sandbox().with("NO_COLOR", "1"), "plot([1, 2])");
        assert!(!plain.contains('\x1b'));
        assert_eq!(plain.lines().map(|line| line.chars().count()).max(), Some(60));
    }

    #[test]
    fn progress_stays_below_what_is_printed() {
        let code = r#"let loss = 9.0;
            for i in progress(0..3, || #{loss: loss}) { write("step "); sleep(0.11); print(i); loss /= 3; }"#;
        let written = written(sandbox(), code);
        assert!(written.contains("1/3") && written.contains("left  loss 3"), "{written:?}");
        let lines = seen(&written);
        assert_eq!(lines[..3], ["step 0", "step 1", "step 2"]);
        assert!(lines[3].contains("█ 3/3") && lines[3].ends_with("loss 0.3333"), "{lines:?}");
    }

    #[test]
    fn the_value_is_not_asked_for_on_every_step() {
        let code = "let calls = 0; for i in progress(0..2000, || { calls += 1; calls }) {} calls";
        let calls: usize = seen(&written(sandbox(), code)).last().unwrap().parse().unwrap();
        assert!((1..100).contains(&calls));
    }

    #[test]
    fn a_failed_loop_leaves_no_bar() {
        let written =
            written(sandbox(), r#"for i in progress(0..3) { for j in progress(0..3) { throw "oops"; } }"#);
        let seen = seen(&written).concat();
        assert!(seen.contains("oops") && !seen.contains('░'), "{seen:?}");
    }
}
