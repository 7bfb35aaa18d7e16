//! Which knob goes on the axis, which into the legend, and which makes panels.

use super::choice::Choice;
use super::{Axis, COLOURS, Scale};
use crate::analysis::trend::History;
use crate::analysis::varied::{self, Kind, Knob, Row};
use crate::render::columns::Column;

/// Up to this many combinations share one chart, however many knobs make them.
const MAX_MIXED_LINES: usize = 4;
/// With fewer values, a knob is a comparison and not a curve.
const MIN_CURVE_POINTS: usize = 3;

pub enum Shape {
    Lines {
        x: Knob,
        axis: Axis,
        series: Knob,
    },
    Heat {
        across: Knob,
        down: Knob,
    },
    /// A bar for each combination of the two.
    Bars {
        names: Knob,
        series: Knob,
    },
}

pub struct Layout {
    pub shape: Shape,
    pub panels: Knob,
}

/// The knobs that have no place yet.
struct Unplaced {
    knobs: Vec<Knob>,
    row_count: usize,
}

impl Unplaced {
    fn joined(&self) -> Knob {
        Knob::joined(&self.knobs, self.row_count)
    }

    fn nothing(&self) -> Knob {
        Knob::joined([], self.row_count)
    }

    fn take_all(&mut self) -> Knob {
        let joined = self.joined();
        self.knobs.clear();
        joined
    }

    /// The wanted knob with the most values. Among equals, a number wins over a word, and then the first.
    fn take(&mut self, is_wanted: impl Fn(&Knob) -> bool) -> Option<Knob> {
        let wanted = self
            .knobs
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, knob)| is_wanted(knob));
        let (index, _) = wanted.max_by_key(|(_, knob)| (knob.levels.len(), knob.is_numeric()))?;
        Some(self.knobs.remove(index))
    }

    /// Whether most combinations of their values were run. If not, panels would stand nearly empty.
    fn is_grid(&self) -> bool {
        let possible: f64 = self
            .knobs
            .iter()
            .map(|knob| knob.levels.len() as f64)
            .product();
        self.joined().levels.len() as f64 >= 0.6 * possible
    }

    /// Among bars, a source gets the colours, so that old stands beside new.
    fn take_colours(&mut self) -> Knob {
        let is_alone = self.knobs.len() == 1;
        let source = self.take(|knob| knob.kind == Kind::Source && !is_alone);
        source.unwrap_or_else(|| self.nothing())
    }

    /// Old and new belong in one chart, so a source comes first.
    fn take_series(&mut self) -> Knob {
        let is_few = self.joined().levels.len() <= MAX_MIXED_LINES;
        if is_few || !self.is_grid() {
            return self.take_all();
        }
        let fits = |knob: &Knob| knob.levels.len() <= COLOURS.len();
        let source = self.take(|knob| knob.kind == Kind::Source && fits(knob));
        let series = source
            .or_else(|| self.take(fits))
            .or_else(|| self.take(|_| true));
        series.unwrap_or_else(|| self.nothing())
    }
}

fn is_curve(knob: &Knob) -> bool {
    knob.is_numeric() && knob.levels.len() >= MIN_CURVE_POINTS
}

fn size_axis() -> Axis {
    Axis::new(Scale::Size, "message size")
}

/// Whether the message size belongs on the axis.
pub fn is_sweep(rows: &[Row], choice: &Choice) -> bool {
    if let Some(x) = &choice.x {
        return x.is_size();
    }
    let sizes = Knob::size(rows);
    let knobs = varied::knobs(rows);
    let is_placed = choice
        .series
        .iter()
        .chain(&choice.panel)
        .any(|column| column.is_size());
    let is_of_cases = choice.is_empty() && knobs.iter().any(|knob| knob.kind == Kind::Case);
    // Two sizes are mostly a small and a large one, and another knob then makes the better curve.
    let has_better_curve = !is_curve(&sizes) && knobs.iter().any(is_curve);
    let is_swept = !Knob::joined(&knobs, rows.len()).determines(&sizes);
    is_swept && !is_placed && !is_of_cases && !has_better_curve
}

/// There is at least one row. A heat map comes with the same figures as lines, where those are few.
pub fn layouts(rows: &[Row], choice: &Choice, is_sweep: bool) -> Vec<Layout> {
    let chosen = |columns: &[Column]| {
        let knobs: Vec<_> = columns.iter().map(|column| column.knob(rows)).collect();
        (!knobs.is_empty()).then(|| Knob::joined(&knobs, rows.len()))
    };
    let series = chosen(&choice.series);
    let panels = chosen(&choice.panel);
    let down = choice.heat_rows().map(|column| column.knob(rows));
    let x = chosen_x(rows, choice, is_sweep);

    // Each result has a date and figures of its own, so those place no other knob.
    let placing_x = x
        .iter()
        .filter(|(_, axis)| !matches!(axis.scale, Scale::Date | Scale::Linear));
    let placed = series
        .iter()
        .chain(&panels)
        .chain(&down)
        .chain(placing_x.map(|(knob, _)| knob));
    let mut placed = Knob::joined(placed, rows.len());
    let mut rest = Unplaced {
        knobs: Vec::new(),
        row_count: rows.len(),
    };
    let by_date = choice.x.as_ref().is_some_and(|x| x.is_date());
    let found = if by_date {
        vec![History::cases(rows)]
    } else {
        varied::knobs(rows)
    };
    for knob in found {
        // The size is left out of this test, since files of one size each may still differ in more.
        if knob.varies() && (is_sweep && choice.is_empty() || !placed.determines(&knob)) {
            rest.knobs.push(knob);
        }
    }
    placed = placed.with(&rest.joined());
    let sizes = Knob::size(rows);
    let is_of_cases = rest.knobs.iter().any(|knob| knob.kind == Kind::Case);
    if !is_sweep && sizes.varies() && x.is_none() && (is_of_cases || placed.determines(&sizes)) {
        // These are tests that have little in common, each with a size of its own.
        let series = series.unwrap_or_else(|| rest.take_colours());
        let names = rest.take_all().with(&sizes);
        let panels = panels.unwrap_or_else(|| rest.nothing());
        return vec![Layout {
            shape: Shape::Bars { names, series },
            panels,
        }];
    }

    let has_own_panels = panels.is_some();
    let mut panels = panels.unwrap_or_else(|| rest.nothing());
    let is_scatter = choice.x.as_ref().is_some_and(Column::is_measured);
    if !placed.determines(&sizes) && !is_scatter {
        panels = panels.with(&sizes);
    }
    let shapes = match (x, down) {
        (Some((across, _)), Some(down)) => vec![Shape::Heat { across, down }],
        (None, _) if series.is_none() && !is_of_cases && is_heat_map(&rest) => heat_map(&mut rest),
        (x, _) => vec![lines_or_bars(x, series, has_own_panels, &mut rest)],
    };
    let panels = panels.with(&rest.take_all());
    shapes
        .into_iter()
        .map(|shape| Layout {
            shape,
            panels: panels.clone(),
        })
        .collect()
}

fn chosen_x(rows: &[Row], choice: &Choice, is_sweep: bool) -> Option<(Knob, Axis)> {
    if is_sweep {
        return Some((Knob::size(rows), size_axis()));
    }
    let column = choice.x.as_ref()?;
    let mut knob = column.knob(rows);
    let axis = match column.measure(rows) {
        Some(measure) => {
            knob.name = column.name.clone();
            let unit = if measure.unit.is_empty() {
                &column.name
            } else {
                measure.unit
            };
            Axis::new(Scale::Linear, unit)
        }
        None if column.is_date() => Axis::new(Scale::Date, "UTC"),
        None => Axis::of_knob(&knob),
    };
    Some((knob, axis))
}

fn is_setting(knob: &Knob) -> bool {
    knob.kind == Kind::Setting || knob.is_numeric()
}

fn is_heat_map(rest: &Unplaced) -> bool {
    rest.knobs.iter().filter(|knob| is_setting(knob)).count() >= 2 && rest.is_grid()
}

fn heat_map(rest: &mut Unplaced) -> Vec<Shape> {
    let (Some(across), Some(down)) = (rest.take(is_setting), rest.take(is_setting)) else {
        return Vec::new();
    };
    let has_lines =
        rest.knobs.is_empty() && is_curve(&across) && down.levels.len() <= COLOURS.len();
    let lines = has_lines.then(|| Shape::Lines {
        axis: Axis::of_knob(&across),
        x: across.clone(),
        series: down.clone(),
    });
    [Shape::Heat { across, down }]
        .into_iter()
        .chain(lines)
        .collect()
}

fn lines_or_bars(
    x: Option<(Knob, Axis)>,
    series: Option<Knob>,
    has_own_panels: bool,
    rest: &mut Unplaced,
) -> Shape {
    let x = x.or_else(|| {
        let knob = if rest.is_grid() {
            rest.take(is_curve)
        } else {
            None
        }?;
        let axis = Axis::of_knob(&knob);
        Some((knob, axis))
    });
    let Some((x, axis)) = x else {
        let series = series.unwrap_or_else(|| rest.take_colours());
        return Shape::Bars {
            names: rest.take_all(),
            series,
        };
    };
    let series = match series {
        Some(series) => series,
        None if has_own_panels => rest.take_all(),
        None => rest.take_series(),
    };
    if x.is_numeric() || matches!(axis.scale, Scale::Date | Scale::Linear) {
        Shape::Lines { x, axis, series }
    } else {
        Shape::Bars { names: x, series }
    }
}
