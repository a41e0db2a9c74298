loop_example = executable('loop', 'loop.c', dependencies: libckpt_dep)
train_example = executable('train', 'train.c', 'mlp.c', dependencies: libckpt_dep)
demo_script = find_program('demo.sh')
