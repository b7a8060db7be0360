//! Charts, as SVG in percentages: they fit any width, and need neither script nor inline style.

use askama::Template;
use blackreel_schemas::report::{CostRow, LineKind};

/// A stacked column chart.
#[derive(Template)]
#[template(path = "components/chart.html")]
pub(crate) struct Chart {
    /// Each series' name and colour class.
    series: Vec<(String, &'static str)>,
    /// The axis labels at full and half height.
    scale: [String; 2],
    columns: Vec<RenderedColumn>,
}

pub(crate) struct ChartColumn {
    pub caption: String,
    /// Empty if the column has no link.
    pub url: String,
    /// One value per series, or empty if there is no data.
    pub values: Vec<f64>,
}

struct RenderedColumn {
    caption: String,
    url: String,
    tooltip: String,
    stack: Vec<BarSegment>,
}

/// A stacked horizontal bar.
#[derive(Template)]
#[template(path = "components/bar.html")]
pub(crate) struct Bar {
    stack: Vec<BarSegment>,
    tooltip: String,
}

struct BarSegment {
    start: f64,
    length: f64,
    colour: &'static str,
}

/// Colours for a run's most expensive tools, shared by all of its charts.
#[derive(Clone, Default)]
pub(crate) struct Palette {
    pub tools: Vec<String>,
}

impl Chart {
    pub fn new(
        series: &[(&str, &'static str)],
        format_value: fn(f64) -> String,
        columns: Vec<ChartColumn>,
    ) -> Self {
        let max_total = columns.iter().map(|column| column.values.iter().sum()).fold(0.0, f64::max);
        let axis_max = round_up(max_total);
        let is_used = |index: usize| {
            columns.iter().any(|column| column.values.get(index).is_some_and(|value| *value > 0.0))
        };
        let used = series.iter().enumerate().filter(|(index, _)| is_used(*index));
        let legend = used.map(|(_, (name, colour))| ((*name).to_owned(), *colour)).collect();
        let render_column = |ChartColumn { caption, url, values }| {
            let segments = series.iter().zip(&values).filter(|(_, value)| **value > 0.0);
            let lines =
                segments.map(|((name, _), value)| format!("\n{name}: {}", format_value(*value)));
            let colours = series.iter().map(|(_, colour)| *colour);
            RenderedColumn {
                tooltip: lines.fold(caption.clone(), |tooltip, line| tooltip + &line),
                stack: stack_segments(values.iter().copied().zip(colours), axis_max),
                caption,
                url,
            }
        };
        let is_nonzero_label = |value: f64| format_value(value) != format_value(0.0);
        let scale = [axis_max, axis_max / 2.0]
            .map(|it| if is_nonzero_label(it) { format_value(it) } else { String::new() });
        Self { series: legend, scale, columns: columns.into_iter().map(render_column).collect() }
    }

    /// The distance between columns, in percent of the chart's width.
    fn compute_column_pitch(&self) -> f64 {
        100.0 / self.columns.len().max(1) as f64
    }

    fn compute_bar_width(&self) -> f64 {
        (self.compute_column_pitch() * 0.72).min(9.0)
    }

    fn iter_positioned_columns(&self) -> impl Iterator<Item = (f64, &RenderedColumn)> {
        self.columns
            .iter()
            .zip(0_u32..)
            .map(|(column, index)| (f64::from(index) * self.compute_column_pitch(), column))
    }

    /// Returns all captions for up to 8 columns, otherwise only the first and last.
    fn select_captions(&self) -> Vec<&str> {
        let stride = if self.columns.len() <= 8 { 1 } else { self.columns.len() - 1 };
        self.columns.iter().step_by(stride).map(|column| column.caption.as_str()).collect()
    }
}

impl Bar {
    pub fn new(
        segments: impl IntoIterator<Item = (f64, &'static str)>,
        total: f64,
        tooltip: String,
    ) -> Self {
        Self { stack: stack_segments(segments, total), tooltip }
    }
}

impl Palette {
    pub const COLOURS: [&str; 5] = ["c1", "c2", "c3", "c4", "c5"];
    pub const OTHER_TOOLS: &str = "c6";

    /// `bill` must be sorted by descending cost.
    pub fn new(bill: &[CostRow]) -> Self {
        let tools = bill.iter().filter(|row| row.kind == LineKind::Tool).take(Self::COLOURS.len());
        Self { tools: tools.map(|row| row.key.clone()).collect() }
    }

    pub fn find_index(&self, tool: &str) -> Option<usize> {
        self.tools.iter().position(|each| each == tool)
    }

    pub fn get_colour(&self, tool: &str) -> &'static str {
        self.find_index(tool).map_or(Self::OTHER_TOOLS, |position| Self::COLOURS[position])
    }
}

fn stack_segments(
    segments: impl IntoIterator<Item = (f64, &'static str)>,
    total: f64,
) -> Vec<BarSegment> {
    let mut end = 0.0;
    let build_segment = |(value, colour): (f64, _)| {
        let (start, length) = (end, 100.0 * value / total);
        end += length;
        BarSegment { start, length, colour }
    };
    segments
        .into_iter()
        .filter(|(value, _)| *value > 0.0 && total > 0.0)
        .map(build_segment)
        .collect()
}

/// Rounds `value` up to an axis maximum whose half is also a round number.
fn round_up(value: f64) -> f64 {
    let unit = 10_f64.powf(value.log10().floor());
    let steps = [1.0, 1.2, 1.6, 2.0, 3.0, 4.0, 6.0, 8.0, 10.0].into_iter();
    // Small counts must not produce a fractional axis label.
    let steps = steps.filter(|step| unit != 1.0 || *step == 1.0 || step % 2.0 == 0.0);
    steps.map(|step| step * unit).find(|step| *step >= value).unwrap_or(value)
}
