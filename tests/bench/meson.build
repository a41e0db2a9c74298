foreach program : ['native', 'scaling']
  executable(program, program + '.c', 'measure.c', dependencies: libckpt_dep)
endforeach
