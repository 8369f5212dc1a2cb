val: images
names: [cat, dog, bird]
