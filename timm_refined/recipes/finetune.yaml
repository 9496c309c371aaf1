# Fine-tune inherited weights on your own images, in PHOTOS/train/CLASS/ and PHOTOS/validation/CLASS/.
# Command: python train.py -c finetune.yaml --data-dir PHOTOS --num-classes N --amp
# Hardware: one GPU. A CPU will do for some hundred images, and `timm-refined train` sets the flags for it.

device_modules: [timm_refined]  # train.py imports these, which registers the models
model: winter_vit_tiny.swin_in22k_transfer
pretrained: true
drop_path: 0.1  # stated, because Swin's default is 0.1 and ours is 0.2

opt: adamw
weight_decay: 0.05
clip_grad: 5.0

batch_size: 16
lr: 2.3e-4
layer_decay: 0.95  # each block's rate over that of the next
layer_decay_no_opt_scale: 0.79  # below this share of the rate a block is frozen, which leaves the last four
warmup_lr: 1.0e-6
min_lr: 1.0e-6

sched: cosine
sched_on_updates: true
epochs: 4
warmup_epochs: 1

# Smaller crops often miss a small mark, such as a crack, and then teach its class from a part that lacks it.
scale: [0.9, 1.0]
ratio: [0.9, 1.11]
color_jitter: 0.2
smoothing: 0.1
train_interpolation: bicubic
crop_pct: 0.9
checkpoint_hist: 1
