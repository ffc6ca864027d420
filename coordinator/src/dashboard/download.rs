//! A run's report in any format. It is sent as it is written, because it may be far larger than the run.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::Path;
use axum::http::header;
use axum::response::IntoResponse;
use ssdrig_model::results::Results;
use ssdrig_report::Format;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;

use super::reporters::Turn;
use super::{Answer, SignedIn, run};
use crate::Error;

const CHUNK_BYTES: usize = 256 << 10;

/// A client that takes nothing for this long is given up on, because others wait for its turn.
const STALL_LIMIT: Duration = Duration::from_secs(30);

/// Hands what it is given to a response's body.
struct BodyWriter(mpsc::Sender<io::Result<Bytes>>);

impl Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        let sending = self.0.send_timeout(Ok(Bytes::copy_from_slice(chunk)), STALL_LIMIT);
        Handle::current().block_on(sending).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) async fn report(
    Extension(viewer): SignedIn,
    Path((id, format)): Path<(String, String)>,
) -> Answer {
    let id = run::parse(&id)?;
    let format =
        Format::named(&format).ok_or(Error::NotFound("There is no such format.".into()))?;
    let kind = if format == Format::Html {
        "text/html; charset=utf-8"
    } else {
        "text/plain; charset=utf-8"
    };
    let turn = Turn::wait_for(&viewer, id, format).await?;
    let (sender, chunks) = mpsc::channel(2);
    // This keeps a place for the error that tells the client that what it has is not whole.
    let last_word = sender.clone().reserve_owned().await.map_err(|_| Error::Stopping)?;
    let (begun, beginning) = oneshot::channel();
    let writing = turn.run(move || {
        let run = run::read(&viewer, id, format.draws_timelines())?;
        let _ = begun.send(());
        let mut body = BufWriter::with_capacity(CHUNK_BYTES, BodyWriter(sender));
        if let Err(error) =
            format.write(&Results::of(&run), None, &mut body).and_then(|()| body.flush())
        {
            let _unsent = body.into_parts();
            last_word.send(Err(error));
        }
        Ok(())
    });
    // If the run cannot be read, the answer is a page that says why.
    if beginning.await.is_err() {
        writing.await?;
    }
    Ok(([(header::CONTENT_TYPE, kind)], Body::from_stream(ReceiverStream::new(chunks)))
        .into_response())
}
