# WINter-ViT with our local convolution on ImageNet-1K from scratch, by the recipe of winter_vit_tiny.
# Command: torchrun --nproc-per-node 4 train.py -c winter_vit_conv_tiny.yaml --data-dir IMAGENET --amp
# Hardware: 4 GPUs, as for the Refined Transformer. We have not run it in full.

device_modules: [timm_refined]  # train.py imports these, which registers the models
model: winter_vit_conv_tiny
img_size: 224
drop_path: 0.2  # as Refined-T and Swin-T

opt: adamw
weight_decay: 0.05
clip_grad: 5.0

# The rates are for 1024 images a step. On fewer GPUs, keep that with --grad-accum-steps.
batch_size: 256  # a GPU
lr: 1.0e-3
warmup_lr: 1.0e-6
min_lr: 1.0e-5

sched: cosine
sched_on_updates: true
epochs: 300
warmup_epochs: 20  # within the 300

aa: rand-m9-mstd0.5-inc1
reprob: 0.25
mixup: 0.8
cutmix: 1.0
smoothing: 0.1
train_interpolation: bicubic
crop_pct: 0.875
