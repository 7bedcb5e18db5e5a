//! A small product with a known answer, to try a driver's matrix units.

use half::f16;

use super::{Activation, Ending, Format, Matrix, Source, Storage, Tensor, Weights, linear};
use crate::error::Result;
use crate::gpu::Gpu;
use crate::scheduler::{Feed, Plan, Recorder, Submission};

pub fn multiplies_correctly(gpu: &Gpu) -> Result<bool> {
    const SIZE: usize = 32;
    // Small integers make every sum exact, and no two rows alike.
    let left = |row: usize, inner: usize| ((row * 7 + inner * 3) % 37) as f32 - 18.0;
    let right = |column: usize, inner: usize| ((column * 5 + inner * inner) % 41) as f32 - 20.0;
    let storage = Storage { format: Format::Half, scale: 1.0 };
    let fill =
        |column, out: &mut [f32]| out.iter_mut().enumerate().for_each(|(inner, out)| *out = right(column, inner));
    let weights = Weights::new(gpu, Matrix::upload(gpu, &gpu.capabilities, [SIZE; 2], storage, fill)?.0, None, None)?;
    let values: Vec<_> = (0..SIZE * SIZE).map(|at| f16::from_f32(left(at / SIZE, at % SIZE))).collect();

    let mut recorder = Recorder::new(gpu.capabilities);
    let rows = recorder.count(SIZE);
    let input = Tensor { memory: (&gpu.constant(&values)?).into(), rows, width: SIZE, storage };
    let out = Tensor::scratch(&mut recorder, rows, SIZE, Storage::FULL);
    linear(&mut recorder, Source::from(&input), &weights, Ending::Store(Activation::Identity, &out));
    let mut plan = Plan::build(gpu, recorder)?;
    let mut feed = Feed::default();
    feed.count(rows, SIZE);
    let mut submission = Submission::new(gpu)?;
    submission.run(&mut plan, feed)?;
    submission.read(&plan, &out.memory, SIZE * SIZE * 4)?;

    let expected =
        (0..SIZE * SIZE).map(|at| (0..SIZE).map(|inner| left(at / SIZE, inner) * right(at % SIZE, inner)).sum::<f32>());
    Ok(submission.submit()?.wait::<f32>(gpu)?.concat().into_iter().eq(expected))
}
