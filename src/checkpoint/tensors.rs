//! Weights by name, from safetensors or PyTorch files, whole or in shards.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use safetensors::{Dtype, SafeTensors};

use super::{Checkpoint, File};
use crate::error::{Error, Result, ensure, error};

type Bytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

enum Stored {
    Mapped { file: Bytes, range: Range<usize>, dtype: Dtype, shape: Vec<usize> },
    Pickled(pytorch_reader::Tensor),
}

#[derive(Default)]
pub struct Tensors {
    stored: HashMap<String, Stored>,
    /// Makes up whatever is asked for.
    random: bool,
}

impl Tensors {
    pub fn open(checkpoint: &Checkpoint) -> Result<Self> {
        #[cfg(any(test, feature = "harness"))]
        if let Checkpoint::Random(..) = checkpoint {
            return Ok(Self { random: true, ..Self::default() });
        }
        let mut tensors = Self::default();
        tensors.add_folder(checkpoint, "")?;
        Ok(tensors)
    }

    /// Adds the weights in a subfolder, such as `2_Dense/`, with its name before theirs.
    pub fn add_folder(&mut self, checkpoint: &Checkpoint, folder: &str) -> Result<()> {
        for name in ["model.safetensors", "pytorch_model.bin"].map(|name| format!("{folder}{name}")) {
            if let Some(file) = checkpoint.find(&name)? {
                return self.add_file(&name, file, folder);
            }
            let index = format!("{name}.index.json");
            if checkpoint.find(&index)?.is_some() {
                let shards: HashMap<String, String> = checkpoint.config(&index)?.get("weight_map")?;
                let shards: BTreeSet<_> = shards.into_values().map(|shard| format!("{folder}{shard}")).collect();
                return shards.iter().try_for_each(|shard| self.add_file(shard, checkpoint.require(shard)?, folder));
            }
        }
        Err(error!(Checkpoint, "the checkpoint has neither {folder}model.safetensors nor {folder}pytorch_model.bin"))
    }

    pub fn add_file(&mut self, name: &str, file: File, prefix: &str) -> Result<()> {
        let read = if name.ends_with(".safetensors") { read_safetensors } else { read_pickle };
        for (tensor, stored) in read(name, file)? {
            let tensor = match tensor.rsplit_once('.') {
                Some((norm, "gamma")) => format!("{prefix}{norm}.weight"),
                Some((norm, "beta")) => format!("{prefix}{norm}.bias"),
                _ => format!("{prefix}{tensor}"),
            };
            self.stored.insert(tensor, stored);
        }
        Ok(())
    }

    pub fn has(&self, name: &str) -> bool {
        self.stored.contains_key(name)
    }

    /// Whether [`Self::get`] has something under this name, stored or made up.
    pub fn offers(&self, name: &str) -> bool {
        self.random || self.has(name)
    }

    /// The first of `names` that is stored. Failing that the first, so that reading it reports it.
    pub fn first_of(&self, names: &[impl AsRef<str>]) -> String {
        names.iter().find(|name| self.has(name.as_ref())).unwrap_or(&names[0]).as_ref().to_owned()
    }

    /// `prefix` if any tensor's name starts with it, else nothing.
    pub fn prefix(&self, prefix: &'static str) -> &'static str {
        if self.stored.keys().any(|name| name.starts_with(prefix)) { prefix } else { "" }
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.stored.get(name).map(|stored| match stored {
            Stored::Mapped { shape, .. } => shape.as_slice(),
            Stored::Pickled(tensor) => tensor.shape(),
        })
    }

    /// A tensor that must have this shape, leading ones aside.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>> {
        let width = shape.last().copied().unwrap_or(1);
        if self.random {
            let seed = name.bytes().fold(0u64, |seed, byte| seed.wrapping_mul(131).wrapping_add(byte.into()));
            let mean = if shape.len() == 1 && name.ends_with("weight") { 1.0 } else { 0.0 };
            return Ok(Tensor { width, values: Values::Random { seed, mean } });
        }
        let stored = self.shape(name).ok_or_else(|| error!(Checkpoint, "the tensor `{name}` is missing"))?;
        let fits = stored.strip_suffix(shape).is_some_and(|leading| leading.iter().all(|&size| size == 1));
        ensure!(fits, Checkpoint, "the tensor `{name}` has shape {stored:?}, but the configuration needs {shape:?}");
        let (dtype, bytes) = match &self.stored[name] {
            Stored::Mapped { file, range, dtype, .. } => (*dtype, Cow::from(&(**file).as_ref()[range.clone()])),
            Stored::Pickled(tensor) => {
                let dtype = match tensor.dtype() {
                    pytorch_reader::DType::F64 => Dtype::F64,
                    pytorch_reader::DType::F32 => Dtype::F32,
                    pytorch_reader::DType::F16 => Dtype::F16,
                    pytorch_reader::DType::BF16 => Dtype::BF16,
                    other => return Err(unsupported_type(name, other)),
                };
                let bytes =
                    tensor.read().map_err(|error| error!(Checkpoint, "the tensor `{name}` is corrupt: {error}"))?;
                (dtype, bytes.into())
            }
        };
        if !matches!(dtype, Dtype::F64 | Dtype::F32 | Dtype::F16 | Dtype::BF16) {
            return Err(unsupported_type(name, dtype));
        }
        let whole = bytes.len() == shape.iter().product::<usize>() * dtype.bitsize() / 8;
        ensure!(whole, Checkpoint, "the tensor `{name}` is incomplete");
        Ok(Tensor { width, values: Values::Stored(dtype, bytes) })
    }

    /// All of a small tensor, checked to be finite.
    pub fn values(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let tensor = self.get(name, shape)?;
        let mut values = vec![0.0; shape.iter().product()];
        values.chunks_mut(tensor.width).enumerate().for_each(|(row, out)| tensor.read_row(row, out));
        ensure!(values.iter().all(|value| value.is_finite()), Checkpoint, "the tensor `{name}` holds NaN or infinity");
        Ok(values)
    }
}

fn unsupported_type(name: &str, dtype: impl std::fmt::Debug) -> Error {
    error!(Unsupported, "the tensor `{name}` is of type {dtype:?}; only f64, f32, f16 and bf16 are supported")
}

fn read_safetensors(name: &str, file: File) -> Result<Vec<(String, Stored)>> {
    let file: Bytes = match file {
        File::OnDisk(path) => {
            let opened = std::fs::File::open(&path).map_err(Error::io(&path))?;
            // SAFETY: the map is read-only and is dropped once the model is loaded. As with every reader that
            // maps its weights, the file must not be rewritten in place meanwhile; downloads rename instead.
            Arc::new(unsafe { memmap2::Mmap::map(&opened) }.map_err(Error::io(path))?)
        }
        #[cfg(any(test, feature = "harness"))]
        File::InMemory(bytes) => Arc::new(bytes),
    };
    let (header, metadata) = SafeTensors::read_metadata((*file).as_ref())
        .map_err(|error| error!(Checkpoint, "{name} is truncated or corrupt: {error}"))?;
    let start = size_of::<u64>() + header;
    let entries = metadata.tensors().into_iter().map(|(name, info)| {
        let range = start + info.data_offsets.0..start + info.data_offsets.1;
        (name, Stored::Mapped { file: Arc::clone(&file), range, dtype: info.dtype, shape: info.shape.clone() })
    });
    Ok(entries.collect())
}

fn read_pickle(name: &str, file: File) -> Result<Vec<(String, Stored)>> {
    let reader = match file {
        File::OnDisk(path) => pytorch_reader::PytorchReader::new(path),
        #[cfg(any(test, feature = "harness"))]
        File::InMemory(bytes) => pytorch_reader::PytorchReader::from_bytes(bytes.into_owned(), None),
    };
    let reader = reader.map_err(|error| error!(Checkpoint, "{name} is truncated or corrupt: {error}"))?;
    Ok(reader.into_tensors().into_iter().map(|(name, tensor)| (name, Stored::Pickled(tensor))).collect())
}

/// Rows of numbers, converted as they are read.
pub struct Tensor<'a> {
    width: usize,
    values: Values<'a>,
}

enum Values<'a> {
    Stored(Dtype, Cow<'a, [u8]>),
    Random { seed: u64, mean: f32 },
}

impl Tensor<'_> {
    /// `out` is as long as a row.
    pub fn read_row(&self, row: usize, out: &mut [f32]) {
        match &self.values {
            Values::Random { seed, mean } => {
                let mut random = fastrand::Rng::with_seed(seed.wrapping_add((row as u64) << 32));
                out.fill_with(|| mean + (random.f32() - 0.5) * 0.1);
            }
            Values::Stored(dtype, bytes) => {
                let size = self.width * dtype.bitsize() / 8;
                let bytes = &bytes[row * size..][..size];
                match dtype {
                    Dtype::F32 => bytemuck::cast_slice_mut(out).copy_from_slice(bytes),
                    Dtype::F16 => bytemuck::pod_collect_to_vec::<_, f16>(bytes).convert_to_f32_slice(out),
                    Dtype::BF16 => convert(bytes, out, |value| bf16::from_le_bytes(value).to_f32()),
                    _ => convert(bytes, out, |value| f64::from_le_bytes(value) as f32),
                }
            }
        }
    }

    /// For a matrix of `rows` rows.
    pub fn transposed(&self, rows: usize) -> Tensor<'static> {
        const BLOCK: usize = 16;
        let mut result = vec![0u8; rows * self.width * 4];
        let mut block = vec![0.0; BLOCK * self.width];
        for first in (0..rows).step_by(BLOCK) {
            let block = &mut block[..BLOCK.min(rows - first) * self.width];
            block.chunks_mut(self.width).enumerate().for_each(|(row, out)| self.read_row(first + row, out));
            for (column, out) in result.as_chunks_mut::<4>().0.chunks_mut(rows).enumerate() {
                let values = block[column..].iter().step_by(self.width);
                out[first..].iter_mut().zip(values).for_each(|(out, value)| *out = value.to_le_bytes());
            }
        }
        Tensor { width: rows, values: Values::Stored(Dtype::F32, result.into()) }
    }
}

fn convert<const N: usize>(bytes: &[u8], out: &mut [f32], read: impl Fn([u8; N]) -> f32) {
    out.iter_mut().zip(bytes.as_chunks().0).for_each(|(out, value)| *out = read(*value));
}
