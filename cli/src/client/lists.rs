//! Fetches lists from the lab: runs, a campaign's nights (the occasions on which it was due),
//! baselines and the baselines' figures.

use std::cmp::Reverse;

use ssdrig_model::baseline::BaselineFigure;
use ssdrig_model::ids::RunId;
use ssdrig_model::night::Night;
use ssdrig_model::plan::Outline;
use ssdrig_model::run::RunSummary;
use ssdrig_proto::{convert_all, v1};

use super::Client;
use crate::exit::Failure;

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

    /// Returns up to `limit` runs, newest first. They include local runs that have not ended.
    pub async fn newest_runs(&self, limit: usize) -> Result<Vec<RunSummary>, Failure> {
        let mut runs: Vec<RunSummary> = Vec::new();
        while runs.len() < limit {
            let request = v1::ListRunsRequest {
                before: runs.last().map(|run| run.id.0),
                // A limit that is too large for the field becomes 0, which lets the coordinator
                // choose how many runs to send in each response.
                limit: (limit - runs.len()).try_into().unwrap_or(0),
                count: false,
            };
            let page = self.connection.runs().list_runs(request).await?.into_inner().runs;
            if page.is_empty() {
                break;
            }
            runs.extend(convert_all(page)?);
        }
        for spooled in self.spooled_runs() {
            runs.push(spooled.read()?.summary());
        }

        runs.sort_by_key(|run| Reverse(run.id));
        // A local run that is just ending can be both in the store and still in its spool (the file
        // that it writes its results to), and must be listed only once.
        runs.dedup_by_key(|run| run.id);
        runs.truncate(limit);
        Ok(runs)
    }

    /// Counts the runs whose numbers are below `id`. Returns `None` if there are such runs, but the
    /// coordinator's version is too old to count them.
    pub async fn count_runs_before(&self, id: RunId) -> Result<Option<u64>, Failure> {
        let request = v1::ListRunsRequest { before: Some(id.0), limit: 1, count: true };
        let response = self.connection.runs().list_runs(request).await?.into_inner();
        let spooled_count = self.spooled_runs().filter(|spooled| spooled.header.id < id).count();
        let stored_count = match response.total {
            Some(total) => total,
            None if response.runs.is_empty() => 0,
            None => return Ok(None),
        };
        Ok(Some(stored_count + spooled_count as u64))
    }
}
