# Train a small model from scratch on your own photos. `recipe --data-dir PHOTOS` takes a folder for each class.
# Command: python train.py -c scratch.yaml --data-dir PHOTOS --num-classes N --amp
# Hardware: one GPU. A CPU will do for some ten thousand images, and `timm-refined train` sets the flags for it.
# Without `recipe --data-dir`, PHOTOS must have train/CLASS/ and validation/CLASS/.

device_modules: [timm_refined]  # train.py imports these, which registers the models
model: winter_vit_conv_nano
channels_last: true  # which makes a ResNet much faster, and changes nothing for our models

opt: nmuon  # Muon with Nesterov's momentum
weight_decay: 0.1

batch_size: 128
lr_base: 2.0e-2  # the rate at lr_base_size, which train.py scales by the root of the batch
lr_base_size: 128
lr_base_scale: sqrt
warmup_lr: 1.0e-6
min_lr: 1.0e-5

sched: poly
decay_rate: 1.0  # the power of that schedule, so the rate falls in a straight line
sched_on_updates: true
epochs: 10
warmup_epochs: 1

# Every second photo is shrunk a little and moved at random, with its edges mirrored into the gap. That keeps a model
# from learning the photos by heart, and cuts nothing off. Crops lower the score of a short run.
train_crop_mode: rkrr
scale: [1.1, 1.4]  # the input's area over the photo's
ratio: [1.0, 1.0]
color_jitter: 0.0
smoothing: 0.1
train_interpolation: bicubic
crop_pct: 1.0
checkpoint_hist: 1
