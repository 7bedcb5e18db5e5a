//! Merges the requests that queued up during one call of a model into its next call. Nothing waits for company.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::admission::Place;
use super::metrics::Metrics;
use super::refusal::Refusal;
use crate::Error;

/// No request joins a call that has so many inputs, since all in it wait for its end.
const FULL_CALL: usize = 4096;

pub struct Collector<Options, Input, Output>(mpsc::UnboundedSender<Job<Options, Input, Output>>);

struct Job<Options, Input, Output> {
    options: Options,
    inputs: Vec<Input>,
    place: Place,
    reply: oneshot::Sender<crate::Result<Vec<Output>>>,
}

impl<Options, Input, Output> Job<Options, Input, Output> {
    fn answer(self, result: crate::Result<Vec<Output>>) {
        // First, so that a client that asks again at once finds its place free.
        drop(self.place);
        let _ = self.reply.send(result);
    }
}

impl<Options, Input, Output> Collector<Options, Input, Output>
where
    Options: PartialEq + Send + 'static,
    Input: Send + 'static,
    Output: Send + 'static,
{
    /// `call` gives one output for each input.
    pub fn start(
        metrics: &Arc<Metrics>,
        call: impl Fn(&Options, &[&Input]) -> crate::Result<Vec<Output>> + Send + Sync + 'static,
    ) -> Self {
        let (sender, mut queue) = mpsc::unbounded_channel();
        let shared = Arc::new((Arc::clone(metrics), call));
        tokio::spawn(async move {
            let mut jobs = Vec::new();
            while queue.recv_many(&mut jobs, usize::MAX).await > 0 {
                let (shared, mut jobs) = (Arc::clone(&shared), std::mem::take(&mut jobs));
                let work = tokio::task::spawn_blocking(move || {
                    while !jobs.is_empty() {
                        run(next_group(&mut jobs), &shared.0, &shared.1);
                    }
                });
                // A panic drops these jobs, which fails their requests. Later ones go on.
                let _ = work.await;
            }
        });
        Self(sender)
    }

    pub async fn submit(&self, place: Place, options: Options, inputs: Vec<Input>) -> Result<Vec<Output>, Refusal> {
        let (reply, result) = oneshot::channel();
        self.0.send(Job { options, inputs, place, reply }).map_err(|_| Refusal::broken_off())?;
        Ok(result.await.map_err(|_| Refusal::broken_off())??)
    }
}

/// The oldest job, and those that can share its call.
fn next_group<Options: PartialEq, Input, Output>(
    jobs: &mut Vec<Job<Options, Input, Output>>,
) -> Vec<Job<Options, Input, Output>> {
    let (mut group, mut inputs) = (Vec::<Job<_, _, _>>::new(), 0);
    for job in std::mem::take(jobs) {
        if inputs < FULL_CALL && group.first().is_none_or(|first| first.options == job.options) {
            inputs += job.inputs.len();
            group.push(job);
        } else {
            jobs.push(job);
        }
    }
    group
}

fn run<Options, Input, Output>(
    mut group: Vec<Job<Options, Input, Output>>,
    metrics: &Metrics,
    call: impl Fn(&Options, &[&Input]) -> crate::Result<Vec<Output>>,
) {
    loop {
        group.extract_if(.., |job| job.reply.is_closed()).for_each(|_| metrics.count_error(&Error::Cancelled));
        let Some(first) = group.first() else { return };
        let inputs: Vec<_> = group.iter().flat_map(|job| &job.inputs).collect();
        let error = match call(&first.options, &inputs) {
            Ok(outputs) => {
                metrics.count_call(group.len());
                let mut outputs = outputs.into_iter();
                for job in group {
                    let own = outputs.by_ref().take(job.inputs.len()).collect();
                    job.answer(Ok(own));
                }
                return;
            }
            Err(error) => error,
        };
        metrics.count_error(&error);
        match blame(&group, &error) {
            Some((culprit, error)) => group.remove(culprit).answer(Err(error)),
            None => return group.into_iter().for_each(|job| job.answer(Err(error.clone()))),
        }
    }
}

/// The job whose text was refused, and the error with that job's own numbering.
fn blame<Options, Input, Output>(group: &[Job<Options, Input, Output>], error: &Error) -> Option<(usize, Error)> {
    let Error::Text { index, message } = error else { return None };
    let mut places = group.iter().enumerate().flat_map(|(owner, job)| (0..job.inputs.len()).map(move |at| (owner, at)));
    places.nth(*index).map(|(owner, index)| (owner, Error::Text { index, message: message.clone() }))
}

#[cfg(test)]
mod tests {
    use tokio::sync::Semaphore;

    use super::*;

    #[tokio::test]
    async fn queued_requests_share_a_call_and_a_bad_text_fails_only_its_own() {
        let calls = Arc::new(std::sync::Mutex::new(Vec::new()));
        let seen = Arc::clone(&calls);
        let collector = Collector::start(&Arc::default(), move |factor: &i32, inputs: &[&i32]| {
            seen.lock().unwrap().push(inputs.len());
            match inputs.iter().position(|input| **input < 0) {
                Some(index) => Err(Error::Text { index, message: "negative".into() }),
                None => Ok(inputs.iter().map(|input| *input * factor).collect()),
            }
        });
        let places = Arc::new(Semaphore::new(4));
        let submit = |factor, inputs| collector.submit(places.clone().try_acquire_owned().unwrap(), factor, inputs);

        // On this runtime's one thread, all four are queued before the collector wakes.
        let (first, bad, other, last) =
            tokio::join!(submit(2, vec![1, 2]), submit(2, vec![3, -1]), submit(10, vec![4]), submit(2, vec![5]));

        assert_eq!([first.unwrap(), other.unwrap(), last.unwrap()], [vec![2, 4], vec![40], vec![10]]);
        assert_eq!(bad.unwrap_err().body()["error"]["message"], "input 2: negative");
        assert_eq!(*calls.lock().unwrap(), [5, 3, 1]);
        assert_eq!(places.available_permits(), 4);
    }
}
