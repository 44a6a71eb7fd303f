//! How fast a kernel goes through weights, for predictions.

use std::hint::black_box;
use std::time::Instant;

use super::choice::for_this_cpu;
use super::codebook;
use super::product::{Mode, Product};
use crate::error::Result;

/// Rows that a host's thread claims at a time.
const CHUNK_ROWS: usize = 128;
/// A byte that makes a normal number of any kind of scale, as subnormal ones are slow.
const ORDINARY: u8 = 0x3c;

/// Made-up weights, for timing one thread's products.
pub struct SampleWeights(Vec<u8>);

impl SampleWeights {
    /// Takes this many bytes of RAM.
    pub fn new(bytes: usize) -> Self {
        Self(vec![ORDINARY; bytes])
    }

    /// The bytes a second at which the best kernel multiplies them by one token, as rows of this GGUF type.
    pub fn measure(&self, format: u32, width: usize, row_bytes: usize) -> Result<f64> {
        self.measure_batch(format, width, row_bytes, 1)
    }

    /// As `measure`, with each byte counted once for each of `tokens` tokens. It does as much work, on fewer rows.
    pub fn measure_batch(&self, format: u32, width: usize, row_bytes: usize, tokens: u8) -> Result<f64> {
        let kernel = for_this_cpu(Mode::Vnni, format, width).or_else(|_| for_this_cpu(Mode::Hoisted, format, width))?;
        let tokens = usize::from(tokens.max(1));
        // No covered type takes two bytes for a value.
        let input = vec![ORDINARY; 2 * width];
        let row_stride = row_bytes.clamp(1, input.len());
        let chunks = self.0.len().saturating_sub(input.len()) / (CHUNK_ROWS * row_stride * tokens);
        let mut sums = vec![[0.0; CHUNK_ROWS]; tokens];
        let inputs = &vec![input.as_ptr(); tokens];
        let outputs: &Vec<_> = &sums.iter_mut().map(|column| column.as_mut_ptr()).collect();
        let _frozen = codebook::freeze();
        let started = Instant::now();
        for chunk in 0..chunks {
            let weights = self.0[chunk * CHUNK_ROWS * row_stride..].as_ptr();
            // SAFETY: the input, and the room after the last row, are longer than a row of any type.
            unsafe { kernel.run(&Product { weights, rows: CHUNK_ROWS, row_stride, width, inputs, outputs }) };
            black_box(outputs);
        }
        Ok((chunks * CHUNK_ROWS * row_stride * tokens) as f64 / started.elapsed().as_secs_f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ggml_type::GgmlType;

    #[test]
    fn any_type_with_a_kernel_is_timed_without_setting_its_codebook() {
        let weights = SampleWeights::new(1 << 18);
        for format in 0..64 {
            for row_bytes in [0, 144, usize::MAX] {
                let rate = weights.measure(format, 256, row_bytes);
                assert_eq!(rate.is_ok_and(|rate| rate > 0.0), for_this_cpu(Mode::Hoisted, format, 256).is_ok());
            }
        }
        assert!(weights.measure(GgmlType::F16.number(), 256, 512).is_err());
        assert!(weights.measure(GgmlType::IQ2_XXS.number(), usize::MAX, 66).is_err());
        assert!(codebook::is_lacking(GgmlType::IQ2_XXS.number()));
    }
}
