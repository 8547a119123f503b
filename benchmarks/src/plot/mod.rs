//! Draws sweeps as SVG: latency and bandwidth against size, or bars for a call that has no size.

mod axis;
mod svg;

use std::iter;

use self::axis::Axis;
use self::svg::{COLOURS, Point, Svg, WIDTH};
use crate::report::{Row, figure};
use crate::size;

const MARGIN: f64 = 8.0;
const LINE_HEIGHT: f64 = 18.0;
const PANEL_LEFTS: [f64; 2] = [52.0, 498.0];
const PANEL_WIDTH: f64 = 366.0;
const PANEL_HEIGHT: f64 = 230.0;
const BAR_PITCH: f64 = 30.0;
/// A generous mean, since the reader's machine picks the font.
const LETTER_WIDTH: f64 = 7.0;
const LINE_LETTERS_MAX: usize = 120;
const FAINT: f64 = 0.18;

/// One group's sweep. Those of a plot have the same sizes.
pub(crate) struct Curve<'a> {
    pub(crate) label: String,
    pub(crate) rows: &'a [Row],
}

pub(crate) struct Plot<'a> {
    pub(crate) title: &'a str,
    pub(crate) curves: Vec<Curve<'a>>,
    pub(crate) hosts: Vec<String>,
    /// One rank sends nothing, and so has no bus bandwidth.
    pub(crate) has_bus: bool,
}

impl Plot<'_> {
    pub(crate) fn draw(&self) -> String {
        let mut svg = Svg::default();
        svg.text([MARGIN, LINE_HEIGHT], "title", self.title);
        let top = self.legend(&mut svg) + 40.0;
        let rows = self.curves.first().map_or(&[][..], |curve| curve.rows);
        let sizes = Vec::from_iter(rows.iter().map(|row| row.bytes));
        let bottom = match sizes[..] {
            [] | [0] => self.bars(&mut svg, top),
            _ => self.panels(&mut svg, top, &Axis::sizes(&sizes)),
        };
        let reach = if sizes.len() > 1 { ", shaded up to p99" } else { "" };
        let method = format!("The median time of one call on the slowest rank{reach}");
        let place = format!("ringfold {} on {}", env!("CARGO_PKG_VERSION"), self.hosts.join(", "));
        svg.text([MARGIN, bottom + 40.0], "small", &method);
        svg.text([MARGIN, bottom + 56.0], "small", &clipped(&place));
        svg.finish(self.title, bottom + 64.0)
    }

    fn coloured(&self) -> impl Iterator<Item = (&Curve<'_>, &str)> {
        iter::zip(&self.curves, COLOURS.into_iter().cycle())
    }

    fn all(&self, value: fn(&Row) -> f64) -> impl Iterator<Item = f64> + Clone {
        self.curves.iter().flat_map(|curve| curve.rows).map(value)
    }

    /// Returns the height of its last line.
    fn legend(&self, svg: &mut Svg) -> f64 {
        let [mut x, mut y] = [MARGIN, 38.0];
        for (curve, colour) in self.coloured() {
            let label = clipped(&curve.label);
            let width = 42.0 + LETTER_WIDTH * label.chars().count() as f64;
            if x > MARGIN && x + width > WIDTH {
                [x, y] = [MARGIN, y + LINE_HEIGHT];
            }
            svg.line(colour, &[[x, y], [x + 21.0, y]]);
            svg.text([x + 26.0, y + 4.0], "", &label);
            x += width;
        }
        y
    }

    /// Returns where they end.
    fn panels(&self, svg: &mut Svg, top: f64, sizes: &Axis) -> f64 {
        let panel = |at: usize, y| Panel { corner: [PANEL_LEFTS[at], top], x: sizes, y };
        let times = self.all(|row| row.p50_us).chain(self.all(|row| row.p99_us));
        let latency = panel(0, Axis::decades(times));
        latency.frame(svg, "Latency, µs (lower is better)");
        for (curve, colour) in self.coloured() {
            let p50 = curve.rows.iter().map(|row| latency.point(row, row.p50_us));
            let p99 = curve.rows.iter().map(|row| latency.point(row, row.p99_us));
            svg.area(colour, FAINT, &Vec::from_iter(p50.chain(p99.rev())));
        }
        self.coloured().for_each(|it| latency.trace(svg, it, |row| row.p50_us, "µs"));

        let (title, rate): (_, fn(&Row) -> f64) = match self.has_bus {
            true => ("Bus bandwidth, GB/s", |row| row.bus_gb_per_s),
            false => ("Bandwidth, GB/s", |row| row.algorithm_gb_per_s),
        };
        let bandwidth = panel(1, Axis::from_zero(self.all(rate)));
        bandwidth.frame(svg, title);
        self.coloured().for_each(|it| bandwidth.trace(svg, it, rate, "GB/s"));
        top + PANEL_HEIGHT
    }

    /// Returns where they end.
    fn bars(&self, svg: &mut Svg, top: f64) -> f64 {
        let axis = Axis::from_zero(self.all(|row| row.p50_us));
        let (left, bottom) = (2.0 * MARGIN, top + BAR_PITCH * self.curves.len() as f64);
        let across = |us| left + (WIDTH - 190.0) * axis.share(us);
        svg.text([left, top - 10.0], "", "Latency, µs (lower is better)");
        for (tick, label) in &axis.ticks {
            svg.grid_line([[across(*tick), top], [across(*tick), bottom]]);
            svg.text([across(*tick), bottom + 16.0], "small middle", label);
        }
        for (at, (curve, colour)) in self.coloured().enumerate() {
            let Some(row) = curve.rows.first() else { continue };
            let [high, low] = [0.2, 0.8].map(|share| top + BAR_PITCH * (at as f64 + share));
            let end = across(row.p50_us);
            svg.area(colour, 1.0, &[[left, high], [end, high], [end, low], [left, low]]);
            let label = format!("{} µs; p99 {}", figure(row.p50_us), figure(row.p99_us));
            svg.text([end + 6.0, low - 5.0], "", &label);
        }
        bottom
    }
}

struct Panel<'a> {
    corner: Point,
    x: &'a Axis,
    y: Axis,
}

impl Panel<'_> {
    /// By shares of the axes.
    fn at(&self, x: f64, y: f64) -> Point {
        [self.corner[0] + PANEL_WIDTH * x, self.corner[1] + PANEL_HEIGHT * (1.0 - y)]
    }

    fn point(&self, row: &Row, value: f64) -> Point {
        self.at(self.x.share(row.bytes as f64), self.y.share(value))
    }

    fn frame(&self, svg: &mut Svg, title: &str) {
        svg.text([self.corner[0], self.corner[1] - 10.0], "", title);
        for (tick, label) in &self.y.ticks {
            let ends @ [[x, y], _] = [0.0, 1.0].map(|x| self.at(x, self.y.share(*tick)));
            svg.grid_line(ends);
            svg.text([x - 6.0, y + 4.0], "small end", label);
        }
        for (tick, label) in &self.x.ticks {
            let ends @ [[x, y], _] = [0.0, 1.0].map(|y| self.at(self.x.share(*tick), y));
            svg.grid_line(ends);
            svg.text([x, y + 16.0], "small middle", label);
        }
    }

    fn trace(
        &self,
        svg: &mut Svg,
        (curve, colour): (&Curve, &str),
        value: fn(&Row) -> f64,
        unit: &str,
    ) {
        let points = Vec::from_iter(curve.rows.iter().map(|row| self.point(row, value(row))));
        svg.line(colour, &points);
        for (row, point) in iter::zip(curve.rows, points) {
            svg.dot(
                colour,
                point,
                &format!("{}: {} {unit}", size::show(row.bytes), figure(value(row))),
            );
        }
    }
}

fn clipped(line: &str) -> String {
    line.char_indices()
        .nth(LINE_LETTERS_MAX)
        .map_or(line.into(), |(end, _)| format!("{}…", &line[..end]))
}
