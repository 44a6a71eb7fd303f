//! A token's experts, each times its routing weight, summed in order. The host rounds every product and every sum.

/// A stretch of the sum that stays in registers.
const STRETCH: usize = 32;

/// `outputs` has a row as long as `sum` for each weight.
pub(crate) fn sum_experts(outputs: &[f32], weights: &[f32], sum: &mut [f32]) {
    let width = sum.len();
    let (stretches, rest) = sum.as_chunks_mut::<STRETCH>();
    for (index, stretch) in stretches.iter_mut().enumerate() {
        *stretch = sum_stretch(&outputs[index * STRETCH..], width, weights);
    }
    let done = width - rest.len();
    for (index, value) in rest.iter_mut().enumerate() {
        [*value] = sum_stretch(&outputs[done + index..], width, weights);
    }
}

fn sum_stretch<const N: usize>(outputs: &[f32], width: usize, weights: &[f32]) -> [f32; N] {
    // Minus zero is the one value that changes nothing when it is added.
    let mut sum = [-0.0; N];
    for (rank, weight) in weights.iter().enumerate() {
        for (sum, output) in sum.iter_mut().zip(&outputs[rank * width..][..N]) {
            *sum += output * weight;
        }
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_plain_sum_in_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for width in 1..100 {
            let weights: Vec<f32> = (0..random.usize(1..9)).map(|_| random.f32()).collect();
            let outputs: Vec<f32> = (0..weights.len() * width).map(|_| random.f32() - 0.5).collect();
            let mut sum = vec![f32::NAN; width];
            sum_experts(&outputs, &weights, &mut sum);
            for (column, value) in sum.into_iter().enumerate() {
                let products =
                    outputs[column..].iter().step_by(width).zip(&weights).map(|(output, weight)| output * weight);
                assert_eq!(Some(value), products.reduce(|sum, product| sum + product));
            }
        }
    }
}
