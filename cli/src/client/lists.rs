//! Fetches lists from the lab: runs, a campaign's nights (the occasions on which it was due),
//! baselines and the baselines' figures.

use std::cmp::Reverse;
use std::time::SystemTime;

use ssdrig_model::baseline::BaselineFigure;
use ssdrig_model::ids::RunId;
use ssdrig_model::night::Night;
use ssdrig_model::plan::Outline;
use ssdrig_model::run::{RunFilter, RunSummary};
use ssdrig_proto::{convert_all, v1};

use super::Client;
use crate::args::{LabArgs, RunName};
use crate::exit::Failure;

/// Whose newest run `latest` stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Whose {
    Anyones,
    /// A command that changes anything must not hit a run that a colleague has just submitted.
    Own,
}

/// Does the same as [`Client::resolve`], for a command that has no client open.
pub async fn resolve_run(name: RunName, whose: Whose, lab: &LabArgs) -> Result<RunId, Failure> {
    match name {
        RunName::Number(id) => Ok(id),
        RunName::Latest => Client::for_lab(lab).await?.resolve(name, whose).await,
    }
}

impl Client {
    pub async fn baselines(&self) -> Result<Vec<v1::Baseline>, Failure> {
        let response = self.connection.runs().list_baselines(v1::ListBaselinesRequest {}).await?;
        Ok(response.into_inner().baselines)
    }

    /// Returns the baseline figures that the gates (pass-or-fail limits) of `plan` need. A baseline
    /// that is not pinned gives no figures.
    pub async fn baseline_figures(&self, plan: &Outline) -> Result<Vec<BaselineFigure>, Failure> {
        let request = v1::ListReferencesRequest { outline: Some(plan.into()) };
        let response = self.connection.runs().list_references(request).await?.into_inner();
        Ok(convert_all(response.references)?)
    }

    /// Returns up to `limit` nights of a campaign, newest first.
    pub async fn newest_nights(&self, campaign: &str, limit: usize) -> Result<Vec<Night>, Failure> {
        let mut nights: Vec<Night> = Vec::new();
        while nights.len() < limit {
            let before = nights.last().map(|night| night.number);
            // Nights are numbered from 1, so there is nothing older to fetch after night 1.
            if before.is_some_and(|number| number <= 1) {
                break;
            }
            let page_limit = (limit - nights.len()) as u32;
            let request =
                v1::ListNightsRequest { name: campaign.to_owned(), before, limit: page_limit };
            let page = self.connection.campaigns().list_nights(request).await?.into_inner().nights;
            if page.is_empty() {
                break;
            }
            nights.extend(convert_all(page)?);
        }
        Ok(nights)
    }

    /// Returns the number of the run that `name` stands for.
    pub async fn resolve(&self, name: RunName, whose: Whose) -> Result<RunId, Failure> {
        if let RunName::Number(id) = name {
            return Ok(id);
        }
        let request =
            v1::ListRunsRequest { limit: 1, own: whose == Whose::Own, ..Default::default() };
        let stored = self.list_runs(request).await?.runs.into_iter().map(|run| RunId(run.id));
        // A client sees spools only in its user's own home, so their runs are that user's own.
        let spooled = self.spooled_runs().map(|spooled| spooled.header.id);

        stored.chain(spooled).max().ok_or_else(|| match whose {
            Whose::Anyones => Failure::usage("there is no run yet, so `latest` stands for none"),
            Whose::Own => Failure::usage(
                "to this command, `latest` is your own newest run, and you have none; give a \
                 run's number from `ssdrig runs`",
            ),
        })
    }

    /// Returns up to `limit` runs that match `filter`, newest first. They include local runs that
    /// have not ended.
    pub async fn newest_runs(
        &self,
        filter: &RunFilter,
        limit: usize,
    ) -> Result<Vec<RunSummary>, Failure> {
        let mut runs: Vec<RunSummary> = Vec::new();
        while runs.len() < limit {
            let request = v1::ListRunsRequest {
                before: runs.last().map(|run| run.id.0),
                // A limit that is too large for the field becomes 0, which lets the coordinator
                // choose how many runs to send in each response.
                limit: (limit - runs.len()).try_into().unwrap_or(0),
                ..filtered_request(filter)
            };
            let page = self.list_runs(request).await?.runs;
            if page.is_empty() {
                break;
            }
            runs.extend(convert_all(page)?);
        }
        runs.extend(self.matching_spooled_runs(filter)?);

        runs.sort_by_key(|run| Reverse(run.id));
        // A local run that is just ending can be both in the store and still in its spool (the file
        // that it writes its results to), and must be listed only once.
        runs.dedup_by_key(|run| run.id);
        runs.truncate(limit);
        Ok(runs)
    }

    /// Counts the runs that match `filter`, and whose numbers are below `id`. Returns `None` if
    /// there are such runs, but the coordinator's version is too old to count them.
    pub async fn count_runs_before(
        &self,
        filter: &RunFilter,
        id: RunId,
    ) -> Result<Option<u64>, Failure> {
        let request = v1::ListRunsRequest {
            before: Some(id.0),
            limit: 1,
            count: true,
            ..filtered_request(filter)
        };
        let response = self.list_runs(request).await?;
        let spooled = self.matching_spooled_runs(filter)?;
        let spooled_count = spooled.iter().filter(|run| run.id < id).count();
        let stored_count = match response.total {
            Some(total) => total,
            None if response.runs.is_empty() => 0,
            None => return Ok(None),
        };
        Ok(Some(stored_count + spooled_count as u64))
    }

    /// Makes one `ListRuns` call, and fails if an old coordinator has ignored its conditions.
    async fn list_runs(
        &self,
        request: v1::ListRunsRequest,
    ) -> Result<v1::ListRunsResponse, Failure> {
        let has_conditions = request.own || request.filter.is_some();
        let response = self.connection.runs().list_runs(request).await?.into_inner();
        if has_conditions && !response.filtered {
            return Err(Failure::rig(
                "the coordinator is too old to search runs; upgrade it first",
            ));
        }
        Ok(response)
    }

    fn matching_spooled_runs(&self, filter: &RunFilter) -> Result<Vec<RunSummary>, Failure> {
        let matcher = filter.matcher(SystemTime::now());
        let mut matches = Vec::new();
        for spooled in self.spooled_runs() {
            let run = spooled.read()?;
            let summary = run.summary();
            if matcher.matches::<Failure>(&summary, || Ok(run.drives().cloned().collect()))? {
                matches.push(summary);
            }
        }
        Ok(matches)
    }
}

fn filtered_request(filter: &RunFilter) -> v1::ListRunsRequest {
    let filter = if filter.is_empty() { None } else { Some(filter.into()) };
    v1::ListRunsRequest { filter, ..Default::default() }
}
