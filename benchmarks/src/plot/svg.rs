//! The few shapes that a plot is made of.
//!
//! There is no background, and every colour is a middle tone, so one file suits light and dark
//! pages. The race's plots have the same style.

pub(super) const WIDTH: f64 = 900.0;
pub(super) const COLOURS: [&str; 5] = ["#2f81f7", "#d9730d", "#2da44e", "#c760c9", "#b59a00"];
const GREY: &str = "#768390";
const STYLE: &str = ".title{font-size:14px;font-weight:600}.small{font-size:11px}\
    .end{text-anchor:end}.middle{text-anchor:middle}path{stroke-linejoin:round}";

/// From the left, and from the top.
pub(super) type Point = [f64; 2];

#[derive(Default)]
pub(super) struct Svg(Vec<String>);

impl Svg {
    pub(super) fn text(&mut self, [x, y]: Point, class: &str, words: &str) {
        let class = if class.is_empty() { String::new() } else { format!(r#" class="{class}""#) };
        self.0.push(format!(r#"<text x="{x:.0}" y="{y:.0}"{class}>{}</text>"#, escape(words)));
    }

    pub(super) fn grid_line(&mut self, ends: [Point; 2]) {
        self.0.push(format!(r#"<path d="{}" stroke="{GREY}" opacity=".25"/>"#, path(&ends)));
    }

    pub(super) fn line(&mut self, colour: &str, points: &[Point]) {
        let path = path(points);
        self.0.push(format!(
            r#"<path d="{path}" fill="none" stroke="{colour}" stroke-width="2.5"/>"#
        ));
    }

    pub(super) fn area(&mut self, colour: &str, opacity: f64, corners: &[Point]) {
        self.0
            .push(format!(r#"<path d="{}z" fill="{colour}" opacity="{opacity}"/>"#, path(corners)));
    }

    /// Pointing at it shows the `hint`.
    pub(super) fn dot(&mut self, colour: &str, [x, y]: Point, hint: &str) {
        self.0.push(format!(
            r#"<circle cx="{x:.1}" cy="{y:.1}" r="2.5" fill="{colour}"><title>{}</title></circle>"#,
            escape(hint)
        ));
    }

    pub(super) fn finish(self, title: &str, height: f64) -> String {
        let size = format!(r#"width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}""#);
        let font = format!("text{{font:12px system-ui,'DejaVu Sans',sans-serif;fill:{GREY}}}");
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} role=\"img\">\n\
             <title>{}</title>\n<style>{font}{STYLE}</style>\n{}\n</svg>\n",
            escape(title),
            self.0.join("\n")
        )
    }
}

fn path(points: &[Point]) -> String {
    format!("M{}", Vec::from_iter(points.iter().map(|[x, y]| format!("{x:.1},{y:.1}"))).join(" "))
}

fn escape(words: &str) -> String {
    // XML has no way to write most of these.
    let is_unfit = |it: char| it.is_control() || matches!(it, '\u{fffe}' | '\u{ffff}');
    let words = words.replace(is_unfit, "\u{fffd}");
    words.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_in_a_name_stays_text() {
        let mut svg = Svg::default();
        svg.text([0.0; 2], "", "</text><b>&lt;\u{1b}é");
        let svg = svg.finish("<i>", 1.0);
        assert!(svg.contains(">&lt;/text&gt;&lt;b&gt;&amp;lt;\u{fffd}é</text>"), "{svg}");
        assert!(svg.contains("<title>&lt;i&gt;</title>"), "{svg}");
    }
}
