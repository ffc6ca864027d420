//! Fits a twin to a dataset, and finds out how far it can be trusted.

mod design;
mod guess;
mod model_file;
mod objective;
mod search;

use rayon::prelude::*;
use ssdrig_model::text::{Complaint, counted, printable};
use ssdrig_model::units::{GIB, MIB, rough_size};
use ssdrig_sim_core::{Model, Twin};

use self::design::{Design, Parameter};
use self::guess::Survey;
use self::model_file::{Determined, ModelText, marked_line, model_of};
use self::objective::Objective;
use crate::check::{Errors, check};
use crate::dataset::{Dataset, MAX_NAMED, Point, name_a_few};
use crate::experiment::Experiment;
use crate::simulate::{Effort, simulate};
use crate::{advice, plausibility};

/// The simulator's map holds no more than this in units of 4 KiB.
const MAX_CAPACITY_BYTES: u64 = 8 << 40;
const MIN_CAPACITY_BYTES: u64 = GIB / 4;

/// The points are dealt into this many groups, and each group in turn is left out of a new fit.
/// Fewer groups are used if there are many points or long experiments, which make each fit slow.
const FOLDS: usize = 8;
const SLOW_FOLDS: usize = 4;
const MAX_POINTS_FOR_QUICK_FIT: usize = 24;

/// A fit uses at most this many experiments of each kind, which bounds its time. The others are
/// only checked.
const MAX_SHORT_EXPERIMENTS: usize = 36;
const MAX_SCALED_EXPERIMENTS: usize = 6;

/// The optimiser's steps after the targets have been corrected to a thorough simulation.
const CORRECTED_STEPS: usize = 3;

/// A choice of mechanism is fitted if every other choice would raise the cost by this much.
const DECISIVE_COST: f64 = 9.0;

/// No drive has parity of less than this share.
const MIN_PARITY: f64 = 1.0 / 160.0;

/// The user is told of a point that the twin misses by more than this.
const POOR_FIT: f64 = 0.3;

/// What to call a twin, and what to fit it to.
#[derive(Debug)]
pub struct FitRequest<'a> {
    pub dataset: &'a Dataset,
    /// The model's name, which must be a valid one.
    pub name: &'a str,
    pub description: &'a str,
}

/// A fitted twin.
#[derive(Debug)]
pub struct Fit {
    /// The text of its model file.
    pub text: String,
    /// The errors of its rates, at all the points.
    pub errors: Option<Errors>,
    /// The errors of the rates at points that were left out of a fit, each in turn.
    pub left_out_errors: Option<Errors>,
    pub assumed_keys: Vec<String>,
    pub warnings: Vec<String>,
    /// The measurements that would determine more of it.
    pub to_measure: Vec<&'static str>,
}

/// Fits a twin. The same request always gives the same twin.
pub fn fit(request: &FitRequest) -> Result<Fit, Complaint> {
    let dataset = request.dataset;
    let to_measure = advice::what_else_to_measure(&dataset.points);

    let mut warnings = dataset.warnings.clone();
    let mut is_fitted = Vec::new();
    let mut slowed_points = Vec::new();
    for point in &dataset.points {
        let is_slowed = plausibility::is_slowed_by_load(point, &dataset.points);
        is_fitted.push(point.can_be_fitted() && !is_slowed);
        if is_slowed {
            slowed_points.push(point);
        }
    }
    if !slowed_points.is_empty() {
        warnings.push(format!(
            "Not fitted to {}, where a heavier load was slower than a lighter one. The host or a \
             change in the drive's state is the likely cause, and the twin will not show it.",
            name_points(&slowed_points)
        ));
    }

    refuse_unfittable(dataset, &is_fitted, &warnings, &to_measure)?;

    let ((design, determined), left_out_errors) =
        rayon::join(|| fit_and_assess(dataset, &is_fitted), || cross_validate(dataset, &is_fitted));
    let body = ModelText::new(&design, &determined);
    let text = compose(request, &body, left_out_errors, &to_measure, &[]);
    let model = Model::parse(&text).map_err(|error| {
        Complaint::new(format!("no simulated drive fits these measurements: {error}"))
    })?;

    let checked = check(&model, dataset)?;
    let mut missed_points = Vec::new();
    for (point, is_fitted) in checked.points.iter().zip(is_fitted) {
        let errors = [point.rate_error(), point.amplification_error()];
        if is_fitted && errors.into_iter().flatten().any(|error| error.abs() > POOR_FIT) {
            missed_points.push(point.point);
        }
    }
    if !missed_points.is_empty() {
        warnings.push(format!(
            "The twin misses {} by over {:.0}%, so its results under such loads will have a note. \
             Check that the state is right, and measure again.",
            name_points(&missed_points),
            POOR_FIT * 100.0
        ));
    }
    let text = compose(request, &body, left_out_errors, &to_measure, &missed_points);
    let errors = checked.errors(|point| point.rate_error());
    Ok(Fit { text, errors, left_out_errors, assumed_keys: body.assumed_keys, warnings, to_measure })
}

fn refuse_unfittable(
    dataset: &Dataset,
    is_fitted: &[bool],
    warnings: &[String],
    to_measure: &[&str],
) -> Result<(), Complaint> {
    let mut impossibilities = plausibility::impossibilities(&dataset.points);
    if !impossibilities.is_empty() {
        let count = counted(impossibilities.len(), "point");
        impossibilities.truncate(MAX_NAMED);
        return Err(Complaint::new(format!(
            "no drive could give {count}:\n{}",
            impossibilities.join("\n")
        )));
    }

    let mut points = fitted_points(dataset, is_fitted).into_iter();
    let first = points.next();
    if first.is_none_or(|first| points.all(|point| point.repeats(first))) {
        let found = if first.is_some() { "only one load has" } else { "no load has" };
        let mut message = format!("{found} a usable rate, which is too little to fit a twin to.\n");
        for warning in warnings {
            message += &format!("{warning}\n");
        }
        message += "Run the plan `characterize`, or measure some of these:";
        for measurement in to_measure {
            message += &format!("\n- {measurement}");
        }
        return Err(Complaint::new(message));
    }

    if !(MIN_CAPACITY_BYTES..=MAX_CAPACITY_BYTES).contains(&dataset.capacity_bytes) {
        return Err(Complaint::new(format!(
            "a twin has from {} MiB to 8 TiB, and the drive has {}",
            MIN_CAPACITY_BYTES / MIB,
            rough_size(dataset.capacity_bytes)
        ))
        .help(
            "give another --capacity, and write any spans as percentages. Rates and write \
             amplification do not depend on the size",
        ));
    }
    Ok(())
}

fn name_points(points: &[&Point]) -> String {
    name_a_few(&Vec::from_iter(points.iter().map(|point| point.origin.clone())))
}

/// Fits a design to the points that `is_fitted` is true for, and says which parts of it they
/// determine.
fn fit_and_assess(dataset: &Dataset, is_fitted: &[bool]) -> (Design, Determined) {
    let survey = survey(dataset, is_fitted);
    let mut objective =
        Objective::new(dataset, &choose_experiments(dataset, is_fitted), is_fitted, &survey);
    let design = search::search(&objective, &survey);
    objective.correct_for_effort(&design);
    let mut design = objective.refine(&[design], &Parameter::ALL, CORRECTED_STEPS);

    let cost = objective.cost(&design);
    let other_cost = objective.cost(&Design { has_capacitors: !design.has_capacitors, ..design });
    let determined = Determined {
        parameters: objective.determined(&design),
        capacity: !dataset.is_capacity_assumed,
        // Other parameters can make up for a page's size, so only one that the search chose counts.
        page_size: design.page_bytes != survey.typical.page_bytes,
        capacitors: other_cost > cost + DECISIVE_COST,
    };
    // The search needs some parity to start from, but nothing is gained by assuming a trace of it.
    if design.values[Parameter::Parity] < MIN_PARITY {
        design.values[Parameter::Parity] = 0.0;
    }
    (design, determined)
}

fn fitted_points<'a>(dataset: &'a Dataset, is_fitted: &[bool]) -> Vec<&'a Point> {
    let points = dataset.points.iter().zip(is_fitted).filter(|(_, is_fitted)| **is_fitted);
    points.map(|(point, _)| point).collect()
}

fn survey(dataset: &Dataset, is_fitted: &[bool]) -> Survey {
    Survey::new(&fitted_points(dataset, is_fitted), dataset.capacity_bytes / 4096 * 4096)
}

/// Returns the errors of the rates at points that a fit has not seen. Each fit starts afresh, so
/// that nothing of those points can reach it.
fn cross_validate(dataset: &Dataset, is_fitted: &[bool]) -> Option<Errors> {
    let mut measured: Vec<usize> = (0..dataset.points.len()).collect();
    measured.retain(|point| dataset.points[*point].measured_iops().is_some());
    let measured = spread_out(measured);

    let is_slow = measured.len() > MAX_POINTS_FOR_QUICK_FIT
        || dataset.experiments.iter().any(|it| it.is_scaled);
    let folds = if is_slow { SLOW_FOLDS } else { FOLDS };

    let errors_of_fold = |fold: usize| {
        let left_out: Vec<usize> = measured.iter().copied().skip(fold).step_by(folds).collect();
        let mut is_fitted = is_fitted.to_vec();
        for point in &left_out {
            is_fitted[*point] = false;
        }
        if left_out.is_empty() || !is_fitted.contains(&true) {
            return Vec::new();
        }
        let survey = survey(dataset, &is_fitted);
        let objective =
            Objective::new(dataset, &choose_experiments(dataset, &is_fitted), &is_fitted, &survey);
        rate_errors(&search::search(&objective, &survey), dataset, &left_out)
    };
    Errors::of((0..folds).into_par_iter().flat_map(errors_of_fold).collect::<Vec<f64>>())
}

/// Returns how far the rate of `design` is above the measured one, at each of `points`.
fn rate_errors(design: &Design, dataset: &Dataset, points: &[usize]) -> Vec<f64> {
    let Some(model) = model_of(design) else { return Vec::new() };
    let mut errors = Vec::new();
    for experiment in &dataset.experiments {
        if !experiment.points().any(|point| points.contains(&point)) {
            continue;
        }
        for (point, figures) in simulate(&model, experiment, Effort::QUICK).unwrap_or_default() {
            if let Some((predicted, measured)) =
                figures.iops.zip(dataset.points[point].measured_iops())
                && points.contains(&point)
            {
                errors.push(predicted / measured - 1.0);
            }
        }
    }
    errors
}

/// Returns the experiments that a fit uses: all that have a fitted point, or an even sample of
/// them.
fn choose_experiments<'a>(dataset: &'a Dataset, is_fitted: &[bool]) -> Vec<&'a Experiment> {
    let sample = |is_of_kind: fn(&Experiment) -> bool, max: usize| {
        let mut experiments = Vec::from_iter(&dataset.experiments);
        experiments.retain(|it| is_of_kind(it) && it.points().any(|point| is_fitted[point]));
        spread_out(experiments).into_iter().take(max)
    };
    sample(Experiment::is_short_read, MAX_SHORT_EXPERIMENTS)
        .chain(sample(Experiment::is_short_write, MAX_SHORT_EXPERIMENTS))
        .chain(sample(|experiment| experiment.is_scaled, MAX_SCALED_EXPERIMENTS))
        .collect()
}

/// Reorders `items` so that neighbours end up far apart. Measurements come in grids, and taking
/// every nth in their own order could take only one queue depth.
fn spread_out<T>(items: Vec<T>) -> Vec<T> {
    let place = |index: usize| (index as f64 * std::f64::consts::GOLDEN_RATIO).fract();
    let mut numbered: Vec<(usize, T)> = items.into_iter().enumerate().collect();
    numbered.sort_by(|(a, _), (b, _)| place(*a).total_cmp(&place(*b)));
    numbered.into_iter().map(|(_, item)| item).collect()
}

/// Returns the whole model file: a header that says how far to trust it, and then its tables.
fn compose(
    request: &FitRequest,
    body: &ModelText,
    left_out_errors: Option<Errors>,
    to_measure: &[&str],
    missed_points: &[&Point],
) -> String {
    let mut loads = Vec::new();
    for point in request.dataset.points.iter().filter(|point| point.can_be_fitted()) {
        loads.push(point.twin_load(0.0));
    }

    let mut header = format!(
        "This is a twin, which `ssdrig twin fit` made from {}. A value is marked as fitted if \
         those determine it, and otherwise as assumed.",
        counted(loads.len(), "measurement")
    );
    if let Some(errors) = left_out_errors {
        header += &format!(
            "\n\nEach measurement was also left out of a fit, and predicted by it. The error of \
             the rate was {:.1}% at the median, {:.1}% at the 90th percentile, and {:.1}% at \
             worst.",
            errors.median * 100.0,
            errors.p90 * 100.0,
            errors.worst * 100.0
        );
    }
    for warning in &request.dataset.warnings {
        header += &format!("\n\n{}", printable(warning));
    }
    if !to_measure.is_empty() {
        header += &format!("\n\nTo trust it further, measure:\n- {}", to_measure.join("\n- "));
    }

    let mut text = String::new();
    for paragraph in header.lines() {
        let later_indent = if paragraph.starts_with('-') { "#   " } else { "# " };
        let options =
            textwrap::Options::new(100).initial_indent("# ").subsequent_indent(later_indent);
        text += textwrap::fill(paragraph, options).trim_end();
        text += "\n";
    }
    text += &format!("\nname = \"{}\"\n", request.name);
    text += &format!("description = {}\n\n", toml::Value::from(request.description));
    text += &body.text;

    text +=
        "\n# A result gets a note if it is under a load that this table does not cover.\n[twin]\n";
    if let Some(errors) = left_out_errors {
        text += &marked_line(
            "left_out_error",
            format!("{:.3}", errors.median),
            "fitted: the median above",
        );
    }
    let keys: Vec<String> = body.assumed_keys.iter().map(|key| format!("\"{key}\",")).collect();
    let options = textwrap::Options::new(100)
        .initial_indent("    ")
        .subsequent_indent("    ")
        .break_words(false);
    text += &marked_line("assumed", "[", "assumed: the keys that are marked so");
    text += &format!("{}\n]\n", textwrap::fill(&keys.join(" "), options));
    let missed_loads: Vec<_> = missed_points.iter().map(|point| point.twin_load(0.0)).collect();
    text + &Twin::load_keys(&loads, &missed_loads)
}
