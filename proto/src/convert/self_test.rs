//! Converts the result of a drive's self-test.

use ssdrig_model::self_test::{FailingAddress, SelfTestLength, SelfTestOutcome, SelfTestResult};

use super::{Malformed, WireEnum, impl_wire_enum};
use crate::v1;

impl_wire_enum!(SelfTestLength as v1::SelfTestLength: Short, Extended);
impl_wire_enum!(SelfTestOutcome as v1::SelfTestOutcome: Passed, Failed, Unfinished);

impl From<&SelfTestResult> for v1::SelfTestResult {
    fn from(result: &SelfTestResult) -> Self {
        Self {
            length: result.length.number(),
            outcome: result.outcome.number(),
            cause: result.cause.clone(),
            failing_segment: result.failing_segment,
            failing_lba: result.failing_address.map(|address| address.lba),
            failing_offset_bytes: result.failing_address.map(|address| address.offset_bytes),
        }
    }
}

impl TryFrom<v1::SelfTestResult> for SelfTestResult {
    type Error = Malformed;

    fn try_from(result: v1::SelfTestResult) -> Result<Self, Malformed> {
        let address = result.failing_lba.zip(result.failing_offset_bytes);
        Ok(Self {
            length: SelfTestLength::from_number(result.length)?,
            outcome: SelfTestOutcome::from_number(result.outcome)?,
            cause: result.cause,
            failing_segment: result.failing_segment,
            failing_address: address
                .map(|(lba, offset_bytes)| FailingAddress { lba, offset_bytes }),
        })
    }
}
