# Fine-tune pretrained weights on your own photos. `recipe --data-dir PHOTOS` takes a folder for each class.
# Command: python train.py -c finetune.yaml --data-dir PHOTOS --num-classes N --amp
# Hardware: one GPU. A CPU will do for some hundred images, and `timm-refined train` sets the flags for it.
# Without `recipe --data-dir`, PHOTOS must have train/CLASS/ and validation/CLASS/.

device_modules: [timm_refined]  # train.py imports these, which registers the models
model: winter_vit_tiny.swin_in22k_transfer
pretrained: true
drop_path: 0.1  # stated, because Swin's default is 0.1 and ours is 0.2

opt: adamw
weight_decay: 0.05
clip_grad: 5.0

batch_size: 16
# A new head has only some 60 updates, so it starts at zero and learns fast, while the blocks below it change little.
head_init_scale: 0.0
lr: 2.0e-3
layer_decay: 0.4  # each block's rate over that of the next
layer_decay_no_opt_scale: 0.02  # below this share of the rate a block is frozen, which leaves the last four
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
