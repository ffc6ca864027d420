//! How well a design matches the measurements, and the optimiser that improves it.
//!
//! A design's *cost* grows with the error of each measured figure, and with each parameter's
//! distance from its typical value, which is its *prior residual*. Each counts in units of how
//! large it is expected to be. Parameters and figures are compared by their logarithms.

use levenberg_marquardt::{LeastSquaresProblem, LevenbergMarquardt};
use nalgebra::storage::Owned;
use nalgebra::{DMatrix, DVector, Dyn};
use rayon::prelude::*;

use super::design::{Design, Parameter};
use super::guess::Survey;
use super::model_file::model_of;
use crate::dataset::{Dataset, Figures};
use crate::experiment::Experiment;
use crate::simulate::{Effort, simulate};

/// A measured figure is expected to be about this far from the drive's true one.
const NOISE: f64 = 0.03;

/// Write amplification comes from counting bytes, and is about twice as exact as a rate.
const AMPLIFICATION_EMPHASIS: f64 = 2.0;

/// The error that every figure counts as having if the design cannot be built.
const UNBUILDABLE_ERROR: f64 = 10.0;

/// Pages or cells of other than the usual size must lower the cost by this much to be chosen.
const UNUSUAL_FLASH_COST: f64 = 4.0;

/// The slope of a figure is found by changing a parameter's logarithm by this much. The simulator
/// is random and the dies are few, so a smaller step would show only noise.
const SLOPE_STEP: f64 = 0.08;
const DIES_SLOPE_STEP: f64 = 0.3;

/// A change in a figure that is smaller than this is taken for noise.
const SLOPE_NOISE: f64 = 0.002;

/// The optimiser shortens a step that does not lower the cost at most this often.
const MAX_TRIES: usize = 5;

/// A step that lowers the cost by less than this is futile.
const MIN_GAIN: f64 = 0.2;

/// To see whether a parameter is determined, its logarithm is changed by this much in each
/// direction, and a figure must change by more than this.
const PROBE_STEP: f64 = 0.3;
const PROBE_NOISE: f64 = 0.015;

/// A parameter is determined if the measurements cut its spread to this share of what it was.
const DETERMINED_SPREAD_SHARE: f64 = 0.5;

/// One measured figure that a design should reproduce.
#[derive(Debug, Clone, Copy)]
struct Target {
    point: usize,
    figure: fn(&Figures) -> Option<f64>,
    measured: f64,
    /// How many times as much an error in this figure counts as one in a rate.
    emphasis: f64,
}

/// An experiment, with the figures that it should give.
#[derive(Debug, Clone)]
struct Trial<'a> {
    experiment: &'a Experiment,
    targets: Vec<Target>,
}

/// The cost of a design, on some of a dataset's experiments.
#[derive(Debug, Clone)]
pub(super) struct Objective<'a> {
    survey: &'a Survey,
    trials: Vec<Trial<'a>>,
}

impl<'a> Objective<'a> {
    /// Makes the objective for the points of `experiments` that `is_fitted` is true for.
    pub fn new(
        dataset: &Dataset,
        experiments: &[&'a Experiment],
        is_fitted: &[bool],
        survey: &'a Survey,
    ) -> Self {
        let mut trials = Vec::new();
        for experiment in experiments {
            let mut targets = Vec::new();
            for point in experiment.points().filter(|point| is_fitted[*point]) {
                if let Some(measured) = dataset.points[point].measured_iops() {
                    targets.push(Target {
                        point,
                        figure: |figures| figures.iops,
                        measured,
                        emphasis: 1.0,
                    });
                }
                if let Some(measured) = dataset.points[point].measured.write_amplification {
                    targets.push(Target {
                        point,
                        figure: |figures| figures.write_amplification,
                        measured,
                        emphasis: AMPLIFICATION_EMPHASIS,
                    });
                }
            }
            if !targets.is_empty() {
                trials.push(Trial { experiment, targets });
            }
        }
        Self { survey, trials }
    }

    /// Returns the objective for only some of the experiments.
    pub fn only(&self, is_wanted: impl Fn(&Experiment) -> bool) -> Self {
        let trials = self.trials.iter().filter(|trial| is_wanted(trial.experiment));
        Self { survey: self.survey, trials: trials.cloned().collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.trials.is_empty()
    }

    /// Whether `parameter` can change the cost of `design`.
    pub fn affects(&self, parameter: Parameter, design: &Design) -> bool {
        self.trials.iter().any(|trial| parameter.affects(trial.experiment, design))
    }

    /// Shifts each target by the difference between a quick and a thorough simulation of `design`.
    /// Fitting the quick one to the new targets then fits the thorough one to the measurements.
    pub fn correct_for_effort(&mut self, design: &Design) {
        let quick = self.errors(design, Effort::QUICK, |_| None);
        let thorough = self.errors(design, Effort::THOROUGH, |_| None);
        for ((trial, quick), thorough) in self.trials.iter_mut().zip(quick).zip(thorough) {
            for ((target, quick), thorough) in trial.targets.iter_mut().zip(quick).zip(thorough) {
                target.measured *= ((quick - thorough) / target.emphasis).exp();
            }
        }
    }

    /// Returns the logarithm of predicted over measured, for each target of each trial. A trial is
    /// not simulated if `known` gives its errors.
    fn errors(
        &self,
        design: &Design,
        effort: Effort,
        known: impl Fn(usize) -> Option<Vec<f64>> + Sync,
    ) -> Vec<Vec<f64>> {
        let model = model_of(design);
        let errors_of = |(index, trial): (usize, &Trial)| {
            if let Some(errors) = known(index) {
                return errors;
            }
            let results =
                model.as_ref().and_then(|model| simulate(model, trial.experiment, effort).ok());
            let error_of = |target: &Target| {
                let (_, figures) =
                    results.as_ref()?.iter().find(|(point, _)| *point == target.point)?;
                Some(((target.figure)(figures)? / target.measured).ln() * target.emphasis)
            };
            trial
                .targets
                .iter()
                .map(|target| error_of(target).unwrap_or(UNBUILDABLE_ERROR))
                .collect()
        };
        self.trials.par_iter().enumerate().map(errors_of).collect()
    }

    /// Returns how much each error changes if the logarithm of `parameter` changes by `step`.
    fn changes(
        &self,
        design: &Design,
        errors: &[Vec<f64>],
        parameter: Parameter,
        step: f64,
    ) -> Vec<f64> {
        let unchanged = |index: usize| {
            let is_affected = parameter.affects(self.trials[index].experiment, design);
            if is_affected { None } else { Some(errors[index].clone()) }
        };
        let changed = self.errors(&design.times(parameter, step.exp()), Effort::QUICK, unchanged);
        changed.iter().flatten().zip(errors.iter().flatten()).map(|(new, old)| new - old).collect()
    }

    fn prior_residual(&self, design: &Design, parameter: Parameter) -> f64 {
        (design.values[parameter] / self.survey.typical.values[parameter]).ln()
            / self.survey.spreads[parameter]
    }

    fn score(&self, design: Design) -> Scored {
        let errors = self.errors(&design, Effort::QUICK, |_| None);
        let data_cost: f64 = errors.iter().flatten().map(|error| cost_of(*error)).sum();
        let prior_cost: f64 =
            Parameter::ALL.iter().map(|it| self.prior_residual(&design, *it).powi(2)).sum();
        let mut cost = data_cost + prior_cost;
        if design.page_bytes != self.survey.typical.page_bytes {
            cost += UNUSUAL_FLASH_COST;
        }
        if design.cache.bits_per_cell().is_some_and(|bits| bits != 3) {
            cost += UNUSUAL_FLASH_COST;
        }
        Scored { design, errors, cost }
    }

    pub fn cost(&self, design: &Design) -> f64 {
        self.score(*design).cost
    }

    /// Returns the one of `designs` with the lowest cost. The first wins a tie.
    pub fn best_of(&self, designs: &[Design]) -> Design {
        cheapest(designs.par_iter().map(|design| (*design, self.cost(design))).collect())
    }

    /// Improves each of `starts` by changing the `free` parameters, in at most `steps` steps.
    /// Returns the best result.
    pub fn refine(&self, starts: &[Design], free: &[Parameter], steps: usize) -> Design {
        cheapest(starts.par_iter().map(|start| self.refine_one(start, free, steps)).collect())
    }

    /// The optimiser minimises plain squares, so it is started afresh for each step, with weights
    /// that make those squares stand for the cost at that point.
    fn refine_one(&self, start: &Design, free: &[Parameter], steps: usize) -> (Design, f64) {
        let free = self.affecting(free, start);
        let optimiser = LevenbergMarquardt::new().with_scale_diag(false).with_stepbound(1.0);
        let mut best = self.score(*start);
        let mut futile_steps = 0;
        for step in 0..steps {
            let problem = Problem {
                objective: self,
                free: &free,
                // The direction alternates, so that a limit which is only just not reached is seen
                // too.
                direction: if step % 2 == 0 { 1.0 } else { -1.0 },
                weights: best.errors.iter().flatten().map(|error| weight(*error)).collect(),
                current: best.clone(),
                best: best.clone(),
                tries: 0,
            };
            let (problem, _) = optimiser.minimize(problem);
            futile_steps =
                if problem.best.cost > best.cost - MIN_GAIN { futile_steps + 1 } else { 0 };
            best = problem.best;
            if futile_steps == 2 {
                break;
            }
        }
        (best.design, best.cost)
    }

    fn affecting(&self, parameters: &[Parameter], design: &Design) -> Vec<Parameter> {
        let mut affecting = parameters.to_vec();
        affecting.retain(|parameter| self.affects(*parameter, design));
        affecting
    }

    /// Returns the parameters that the measurements determine: those that cannot be changed, even
    /// together with others, without spoiling the fit.
    pub fn determined(&self, design: &Design) -> Vec<Parameter> {
        let parameters = self.affecting(&Parameter::ALL, design);
        let errors = self.errors(design, Effort::QUICK, |_| None);

        // A limit that is only just not reached shows in one direction, so the weaker one counts.
        let column_of = |parameter: &Parameter| {
            let up = self.changes(design, &errors, *parameter, PROBE_STEP);
            let down = self.changes(design, &errors, *parameter, -PROBE_STEP);
            let slope = |change: f64| {
                if change.abs() < PROBE_NOISE { 0.0 } else { change / PROBE_STEP / NOISE }
            };
            let up = DVector::from_vec(up).map(slope);
            let down = -DVector::from_vec(down).map(slope);
            let weaker = if up.norm() < down.norm() { up } else { down };
            weaker * self.survey.spreads[*parameter]
        };
        let slopes =
            DMatrix::from_columns(&parameters.par_iter().map(column_of).collect::<Vec<_>>());

        // The slopes are scaled so that every parameter's variance was 1 before the measurements.
        let precision =
            slopes.tr_mul(&slopes) + DMatrix::identity(parameters.len(), parameters.len());
        let covariance = precision.try_inverse().expect("the matrix is positive definite");
        let is_determined =
            |index: &usize| covariance[(*index, *index)].sqrt() < DETERMINED_SPREAD_SHARE;
        (0..parameters.len()).filter(is_determined).map(|index| parameters[index]).collect()
    }
}

fn cheapest(designs_and_costs: Vec<(Design, f64)>) -> Design {
    let (design, _) = designs_and_costs
        .into_iter()
        .min_by(|(_, a), (_, b)| a.total_cmp(b))
        .expect("there is a design");
    design
}

/// Returns what an error adds to the cost. That grows with the square of a small error, but only in
/// proportion to a large one, so that one bad measurement cannot pull the whole fit away.
fn cost_of(error: f64) -> f64 {
    2.0 * ((error / NOISE).hypot(1.0) - 1.0)
}

/// Returns the factor that makes the square of `error` change as its [cost](cost_of) does.
fn weight(error: f64) -> f64 {
    1.0 / (NOISE * (error / NOISE).hypot(1.0).sqrt())
}

/// A design, with its errors and its cost.
#[derive(Debug, Clone)]
struct Scored {
    design: Design,
    errors: Vec<Vec<f64>>,
    cost: f64,
}

/// One step of the optimiser. Its variables are the prior residuals of the free parameters.
struct Problem<'a> {
    objective: &'a Objective<'a>,
    free: &'a [Parameter],
    /// The sign of the change with which each slope is found.
    direction: f64,
    weights: Vec<f64>,
    current: Scored,
    /// The cheapest design so far. The optimiser may end on one that it was only trying.
    best: Scored,
    tries: usize,
}

impl LeastSquaresProblem<f64, Dyn, Dyn> for Problem<'_> {
    type ResidualStorage = Owned<f64, Dyn>;
    type JacobianStorage = Owned<f64, Dyn, Dyn>;
    type ParameterStorage = Owned<f64, Dyn>;

    fn set_params(&mut self, variables: &DVector<f64>) {
        let Survey { typical, spreads, .. } = self.objective.survey;
        let mut design = self.current.design;
        for (parameter, variable) in self.free.iter().zip(variables) {
            design = design.with(
                *parameter,
                typical.values[*parameter] * (variable * spreads[*parameter]).exp(),
            );
        }
        self.tries += 1;
        self.current = self.objective.score(design);
        if self.current.cost < self.best.cost {
            self.best = self.current.clone();
        }
    }

    fn params(&self) -> DVector<f64> {
        let variables =
            self.free.iter().map(|it| self.objective.prior_residual(&self.current.design, *it));
        DVector::from_iterator(self.free.len(), variables)
    }

    /// Returns `None` after too many tries, which stops the optimiser.
    fn residuals(&self) -> Option<DVector<f64>> {
        if self.tries >= MAX_TRIES {
            return None;
        }
        let errors = self.current.errors.iter().flatten();
        let mut residuals: Vec<f64> =
            errors.zip(&self.weights).map(|(error, weight)| error * weight).collect();
        residuals.extend(&self.params());
        Some(DVector::from_vec(residuals))
    }

    /// Returns `None` once a step has been taken, which stops the optimiser.
    fn jacobian(&self) -> Option<DMatrix<f64>> {
        if self.tries > 0 {
            return None;
        }
        let Self { objective, free, current, .. } = self;
        let column_of = |(index, parameter): (usize, &Parameter)| {
            let step = self.direction
                * if *parameter == Parameter::Dies { DIES_SLOPE_STEP } else { SLOPE_STEP };
            let changes = objective.changes(&current.design, &current.errors, *parameter, step);
            let mut column = Vec::new();
            for (change, weight) in changes.iter().zip(&self.weights) {
                let slope = if change.abs() < SLOPE_NOISE { 0.0 } else { change / step };
                column.push(slope * weight * objective.survey.spreads[*parameter]);
            }
            column.extend((0..free.len()).map(|other| if other == index { 1.0 } else { 0.0 }));
            DVector::from_vec(column)
        };
        Some(DMatrix::from_columns(&free.par_iter().enumerate().map(column_of).collect::<Vec<_>>()))
    }
}
