//! The trainable tensors of three well-known networks, in the order of the forward pass.

/// A tensor's name and its number of elements.
pub(super) type Shape = (String, usize);

const IMAGENET_CLASSES: usize = 1000;

#[derive(Default)]
struct Network(Vec<Shape>);

impl Network {
    fn weight(&mut self, layer: &str, count: usize) {
        self.0.push((format!("{layer}.weight"), count));
    }

    /// A dense layer, or a convolution whose window covers so many `inputs`.
    fn biased(&mut self, layer: &str, inputs: usize, outputs: usize) {
        self.weight(layer, inputs * outputs);
        self.0.push((format!("{layer}.bias"), outputs));
    }

    fn norm(&mut self, layer: &str, width: usize) {
        self.biased(&format!("{layer}.norm"), 1, width);
    }

    /// A convolution whose batch normalisation stands in for its bias.
    fn normalised(&mut self, layer: &str, inputs: usize, outputs: usize) {
        self.weight(layer, inputs * outputs);
        self.norm(layer, outputs);
    }
}

/// He et al., 2015: four stages of bottleneck blocks.
pub(super) fn resnet50() -> Vec<Shape> {
    let (mut network, mut channels) = (Network::default(), 64);
    network.normalised("stem", 7 * 7 * 3, channels);
    for (stage, blocks) in [3, 4, 6, 3].into_iter().enumerate() {
        let (narrow, wide) = (64 << stage, 256 << stage);
        for block in 0..blocks {
            let layer = |part| format!("stage{stage}.block{block}.{part}");
            network.normalised(&layer("reduce"), channels, narrow);
            network.normalised(&layer("convolve"), 3 * 3 * narrow, narrow);
            network.normalised(&layer("expand"), narrow, wide);
            if channels != wide {
                network.normalised(&layer("shortcut"), channels, wide);
            }
            channels = wide;
        }
    }
    network.biased("classifier", channels, IMAGENET_CLASSES);
    network.0
}

/// Simonyan and Zisserman, 2014: configuration D.
pub(super) fn vgg16() -> Vec<Shape> {
    let (mut network, mut channels) = (Network::default(), 3);
    let stages = [(2, 64), (2, 128), (3, 256), (3, 512), (3, 512)];
    for (stage, (layers, width)) in stages.into_iter().enumerate() {
        for layer in 0..layers {
            network.biased(&format!("stage{stage}.convolve{layer}"), 3 * 3 * channels, width);
            channels = width;
        }
    }
    network.biased("dense0", 7 * 7 * channels, 4096);
    network.biased("dense1", 4096, 4096);
    network.biased("classifier", 4096, IMAGENET_CLASSES);
    network.0
}

/// Devlin et al., 2018: BERT-base, uncased, with its pooler and no task's head.
pub(super) fn bert() -> Vec<Shape> {
    const WIDTH: usize = 768;
    let mut network = Network::default();
    for (table, rows) in [("word", 30_522), ("position", 512), ("segment", 2)] {
        network.weight(&format!("embedding.{table}"), rows * WIDTH);
    }
    network.norm("embedding", WIDTH);
    for block in 0..12 {
        let layer = |part| format!("block{block}.{part}");
        for part in ["query", "key", "value", "attention"] {
            network.biased(&layer(part), WIDTH, WIDTH);
        }
        network.norm(&layer("attention"), WIDTH);
        network.biased(&layer("expand"), WIDTH, 4 * WIDTH);
        network.biased(&layer("contract"), 4 * WIDTH, WIDTH);
        network.norm(&layer("contract"), WIDTH);
    }
    network.biased("pooler", WIDTH, WIDTH);
    network.0
}

pub(super) fn uniform(tensors: usize, count: usize) -> Vec<Shape> {
    (0..tensors).map(|index| (format!("tensor{index}"), count)).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn each_network_has_its_published_tensors_and_parameters() {
        for (shapes, tensors, parameters) in
            [(resnet50(), 161, 25_557_032), (vgg16(), 32, 138_357_544), (bert(), 199, 109_482_240)]
        {
            let names: HashSet<_> = shapes.iter().map(|(name, _)| name).collect();
            assert_eq!([shapes.len(), names.len()], [tensors; 2]);
            assert_eq!(shapes.iter().map(|(_, count)| count).sum::<usize>(), parameters);
        }
    }
}
