//! Log axes, limits, colour maps, extents and grids of panels.

use crate::pictures::{BLUE, centre, png, sandbox, svg, texts};

fn points_of(polyline: &str) -> Vec<[f64; 2]> {
    let points = polyline.split("points=\"").nth(1).unwrap().trim_end_matches("\"/>").split(' ');
    points
        .map(|point| point.split_once(',').unwrap())
        .map(|(x, y)| [x, y].map(|at| at.parse().unwrap()))
        .collect()
}

/// The top left and bottom right corners of each frame.
fn frames(svg: &str) -> Vec<[[f64; 2]; 2]> {
    let rules = svg.lines().filter(|line| line.contains("stroke=\"#222222\"")).map(points_of);
    rules.filter(|points| points.len() == 5).map(|points| [points[3], points[1]]).collect()
}

/// The lines of `plot(arguments, options)`, in hundredths of the frame from its bottom left.
fn lines(arguments: &str, options: &str) -> Vec<Vec<[i32; 2]>> {
    let svg = svg(&format!(r#"plot({arguments}, #{{{options}, file: "p.svg"}})"#));
    let [[left, top], [right, bottom]] = frames(&svg)[0];
    let hundredths = |[x, y]: [f64; 2]| {
        [(x - left) / (right - left), (bottom - y) / (bottom - top)].map(|at| (100.0 * at).round() as i32)
    };
    let lines = svg.lines().filter(|line| line.contains("#1f77b4"));
    lines.map(|line| points_of(line).into_iter().map(hundredths).collect()).collect()
}

#[test]
fn measurements_are_drawn_with_error_bars_beside_a_line() {
    let options = "yerr: [1, 3], points: false, xlim: [0, 4], ylim: [0, 10]";
    let expected = [[[25, 20], [75, 80]], [[25, 10], [25, 30]], [[75, 50], [75, 100]]];
    assert_eq!(lines("[1, 3], [2, 8]", options), expected);
    let on_log_axis = "yerr: 90, points: false, logy: true, xlim: [0, 2], ylim: [1, 1e4]";
    let picture =
        |options: &str| svg(&format!(r#"plot([[1, 2, 3], [2, 3, 4]], #{{{options}, file: "p.svg"}})"#));
    assert_eq!(lines("[1, 3], [10, 10]", on_log_axis)[1], [[50, 0], [50, 50]]);
    for (options, dots) in [("yerr: 0.5", 3), ("points: [false, true]", 3), ("points: true", 6)] {
        assert_eq!(picture(options).matches("<circle").count(), dots, "{options}");
    }
    assert!(texts(&picture("yerr: 100")).contains(&"100"));
    for (options, cause) in [
        ("yerr: [1, 2]", "a vector of 3"),
        ("yerr: -1", "negative"),
        ("yerr: 1, classes: [0, 1, 0]", "`classes`"),
        ("points: [true, false]", "2 values for 1 series"),
    ] {
        sandbox().eval(&format!("plot([1, 2, 3], #{{{options}}})")).fails_with(&[cause]);
    }
}

#[test]
fn a_power_law_is_straight_on_log_axes() {
    let options = "logx: true, logy: true, xlim: [1, 100], ylim: [1, 1e4]";
    assert_eq!(lines("[1, 10, 100], [1, 100, 1e4]", options), [[[0, 0], [50, 50], [100, 100]]]);
    let labels = |values: &str| {
        texts(&svg(&format!(r#"plot({values}, #{{logy: true, file: "p.svg"}})"#)))[2..].join(" ")
    };
    assert_eq!(labels("[0.01, 100]"), "0.01 0.1 1 10 100");
    assert_eq!(labels("[1e-8, 1e-5]"), "1e-8 1e-7 1e-6 1e-5");
    assert_eq!(labels("[1, 50]"), "1 2 5 10 20 50");
    assert_eq!(labels("[2, 5]"), "2 3 4 5");
    let output = sandbox().eval("plot([0, -1, 5, 6], #{logy: true})");
    assert!(output.stderr.contains("2 of 4 points") && !output.stderr.contains("NaN"), "{}", output.stderr);
}

#[test]
fn limits_cut_lines_at_the_frame() {
    assert_eq!(
        lines("[0, 4, 0]", "xlim: [0, 2], ylim: [0, 2]"),
        [[[0, 0], [25, 100]], [[75, 100], [100, 0]]]
    );
    assert_eq!(lines("[-9, 11], [-9, 11]", "xlim: [2, 0], ylim: constant([0, 4])"), [[[100, 0], [0, 50]]]);
    assert_eq!(lines("[0, 1e300]", "xlim: [-1, 1], ylim: [0, max([1, 2])]"), [[[50, 0], [50, 100]]]);
    assert_eq!(lines("[4, 5]", "ylim: [(), 5]")[0][1][1], 100);
    assert!(lines("[-3, 1], [0, 4]", "xlim: [0, 1], ylim: [0, 1]").is_empty());
    assert!(!svg(r#"plot([5, 6], #{points: true, ylim: [0, 1], file: "p.svg"})"#).contains("circle"));
    let text = sandbox().eval("plot([0, 1, 2], #{xlim: [2, 0]})").text();
    assert_eq!(text.lines().last().unwrap().split_whitespace().collect::<Vec<_>>(), ["2", "1", "0"]);
}

#[test]
fn awkward_limits_are_drawn() {
    let code = r#"
        for data in [[7], [0, 0], [1e-320, 1.7e308], [1.7e308], [-1.7e308, 1.7e308], [1.0, 1.0000000000000002]] {
            for limits in [(), [1e-320, ()], [(), 1e-320], [1.7e308, ()], [1.0, 1.0000000000000002], [1.7e308, 1e-300]] {
                let options = #{logx: true, xlim: limits, ylim: limits};
                plot(data, data, options);
                plot(data, data, options + #{file: "p.svg"});
                assert(!read_text("p.svg").contains("NaN") && !read_text("p.svg").contains("inf"));
            }
            imshow([data], #{vmin: data[0], vmax: data[0], extent: [-1.7e308, 1.7e308, 0, 1e-320]});
        }"#;
    sandbox().with("COLUMNS", "1").eval(code).text();
}

/// The colours are matplotlib's.
#[test]
fn a_colour_map_runs_from_vmin_to_vmax() {
    for (name, colours) in [
        ("magma", [[0, 0, 4], [183, 55, 121], [252, 253, 191]]),
        ("gray_r", [[255, 255, 255], [127, 127, 127], [0, 0, 0]]),
    ] {
        let picture =
            png(&format!(r#"imshow([[-9, 1, 9]], #{{cmap: "{name}", vmin: 0, vmax: 2, file: "p.png"}})"#));
        let found = [300, 740, 1200].map(|x| picture.pixel(x, 100).unwrap());
        let found = found.map(|pixel| [pixel.red(), pixel.green(), pixel.blue()]);
        let mut channels = found.as_flattened().iter().zip(colours.as_flattened());
        assert!(channels.all(|(ours, theirs)| ours.abs_diff(*theirs) <= 1), "{found:?}");
    }
    let text = sandbox().eval(r#"imshow([[-9, 1, 9]], #{cmap: "RdBu", vmin: 0, vmax: 2})"#).text();
    assert!(text.contains("    ++++@@@@\n") && text.ends_with("@ 2"), "{text}");
}

#[test]
fn an_extent_gives_an_image_its_axes_and_its_shape() {
    let drawn = |options: &str| svg(&format!(r#"imshow(ones(2, 2, 3), #{{{options}, file: "p.svg"}})"#));
    let wide = drawn("extent: [10, 50, 5, -5]");
    let [[left, top], [right, bottom]] = frames(&wide)[0];
    assert_eq!((right - left) / (bottom - top), 4.0);
    assert!(texts(&wide).contains(&"50") && texts(&wide).contains(&"-4"));
    let [[_, top], [_, bottom]] = frames(&drawn(r#"extent: [10, 50, 5, -5], aspect: "auto""#))[0];
    assert_eq!(bottom - top, 400.0);
    let picture = png(r#"imshow([[[255, 0, 0]], [[0, 0, 255]]], #{origin: "lower", file: "p.png"})"#);
    assert!(centre(&picture, [255, 0, 0])[1] > centre(&picture, [0, 0, 255])[1]);
}

#[test]
fn panels_fill_a_grid_row_by_row() {
    let body =
        r#"|| { plot([1, 2], #{title: "a"}); hist([1], #{logy: true}); plot([1e5, 2e5], #{ylabel: "c"}); }"#;
    let svg = svg(&format!(r#"subplots(2, 2, {body}, #{{title: "<all>", file: "p.svg"}})"#));
    let [[a, a_end], [b, _], [c, _]] = frames(&svg)[..] else { panic!("{svg}") };
    assert!(a[1] == b[1] && a[0] == c[0] && b[0] > a_end[0] && c[1] > a_end[1], "{:?}", frames(&svg));
    assert!(texts(&svg).contains(&"&lt;all&gt;"));
    let picture = png(r#"subplots(1, 2, || { imshow([[0]]); hist([1]); }, #{file: "p.png"})"#);
    assert!(centre(&picture, BLUE)[0] > picture.width() as usize / 2);

    for (columns, axes_in_lines) in [(60, &[2, 1][..]), (30, &[1, 1, 1])] {
        let text =
            sandbox().with("COLUMNS", &columns.to_string()).eval(&format!("subplots(2, 2, {body})")).text();
        let axes = text.lines().map(|line| line.matches('└').count()).filter(|&count| count > 0);
        assert_eq!(axes.collect::<Vec<_>>(), axes_in_lines, "{text}");
        assert!(text.lines().all(|line| line.chars().count() <= columns), "{text}");
    }
}

#[test]
fn wrong_options_say_what_is_wrong() {
    for (code, words) in [
        ("plot([1], #{xlim: [1]})", "[start, end]"),
        ("plot([1], #{xlim: [1, 1]})", "both ends are 1"),
        ("plot([1], #{ylim: [0, inf]})", "finite"),
        ("plot([1], #{ylim: [0, 1], logy: true})", "positive"),
        ("imshow([[1]], #{cmap: \"blues\"})", "did you mean `Blues`"),
        ("imshow([[1]], #{vmin: 2, vmax: 1})", "`_r`"),
        ("imshow([[1]], #{vmin: \"low\"})", "needs a number"),
        ("imshow([[1]], #{origin: \"bottom\"})", "\"lower\""),
        ("imshow(ones(2, 2, 3), #{vmax: 1})", "for a matrix"),
        ("subplots(0, 1, || 1)", "1 to 16"),
        ("subplots(1, 1, || 1)", "drew nothing"),
        ("subplots(1, 1, || { plot([1]); plot([1]); })", "is full"),
        ("subplots(1, 1, || subplots(1, 1, || 1))", "inside another"),
        ("subplots(1, 1, || plot([1], #{file: \"p.svg\"}))", "give that to `subplots`"),
    ] {
        sandbox().eval(code).fails_with(&[words]);
    }
    let after_failure = "try { subplots(1, 2, || { plot([1]); throw 1; }); } catch {} plot([2])";
    assert_eq!(sandbox().eval(after_failure).text().matches('└').count(), 1);
}
