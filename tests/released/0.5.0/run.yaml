# A run of timm's train.py, which timm-refined wrote from its recipe scratch.
# Command: timm-refined train run.yaml

channels_last: true  # which makes a ResNet much faster, and changes nothing for our models

opt: nmuon  # Muon with Nesterov's momentum
weight_decay: 0.1

lr_base: 2.0e-2  # the rate at lr_base_size, which train.py scales by the root of the batch
lr_base_size: 128
lr_base_scale: sqrt
warmup_lr: 1.0e-6
min_lr: 1.0e-5

sched: poly
decay_rate: 1.0  # the power of that schedule, so the rate falls in a straight line
sched_on_updates: true

# Every second photo is shrunk a little and moved at random, with its edges mirrored into the gap. That keeps a model
# from learning the photos by heart, and cuts nothing off. Crops lower the score of a short run.
train_crop_mode: rkrr
scale: [1.1, 1.4]  # the input's area over the photo's
ratio: [1.0, 1.0]
color_jitter: 0.0
smoothing: 0.1
train_interpolation: bicubic
checkpoint_hist: 1

# This run
device_modules: [timm_refined]
model: winter_vit_conv_nano
model_kwargs:
  img_size: [16, 16]
  embed_dim: 8
  depths: [1]
  num_heads: [1]
in_chans: 3
img_size: 16
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
crop_pct: 1.0
interpolation: bicubic
pretrained_cfg_overlay: {crop_mode: squash}
data_dir: run-photos
train_split: train
val_split: validation
num_classes: 2
class_map: {a: 0, b: 1}
batch_size: 10
val_interval: 1
epochs: 1
warmup_epochs: 0
output: output
experiment: run
# recipe replaces this file only while it is unedited, which this checksum shows: 415fa836
